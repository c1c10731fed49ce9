#include "lib/report/causes.h"

#include <fmt/format.h>

#include <algorithm>

#include "lib/base/text.h"
#include "lib/report/disagreements.h"
#include "lib/report/gpus.h"
#include "lib/report/links.h"
#include "lib/report/outside.h"
#include "lib/report/process.h"
#include "lib/report/terms.h"

namespace ncclwatch::report {
namespace {

using namespace model;

constexpr const char* kOtherKernel =
    "look for a kernel that waits for other ranks, such as a custom all-reduce, and retry without it; drain "
    "a GPU only if it logs a hardware Xid";
constexpr const char* kNoneHoldsItUp = "none of the members that can be seen blocks it";
constexpr const char* kDeclare = "if the wait is healthy, declare it with ncclwatch.expect";
constexpr const char* kBalance =
    "nothing; if such waits come near the framework's timeout, balance the work between ranks";

std::string name_gpu(const Gpu& gpu) {
  if (gpu.uuid.starts_with("GPU-")) return gpu.uuid;
  return "GPU " + (gpu.uuid.empty() ? std::to_string(gpu.index) : gpu.uuid);
}

// One function for each cause. Each gives the summary, the proof and the next step. A next step is a label
// of the alert, so it must hold nothing that changes while a hang lasts.
struct Sentences {
  const Verdict& verdict;
  const std::vector<int>& culprits = verdict.culprits();
  Operation operation = verdict.operation.value_or(Operation());
  bool is_outside = !verdict.operation && !verdict.waiting_outside.empty();
  std::string call = is_outside ? describe(verdict.waiting_outside.front().wait) : model::describe(operation);
  std::string_view type = name_type(operation);
  std::string age = approximate(verdict.age) + (verdict.expected ? " after the declared wait" : "");
  std::string awaited = verdict.missing_ranks.empty() ? "other members" : name_ranks(verdict.missing_ranks);

  std::string name_ranks(const std::vector<int>& ranks) const {
    return model::name_ranks(verdict.launchers, ranks);
  }
  std::string name(int rank) const { return name_rank(verdict.launchers, rank); }
  // "rank 1 has" or "ranks 1-2 have".
  std::string ranks_that(const std::vector<int>& ranks, const char* singular, const char* plural) const {
    return name_ranks(ranks) + " " + (ranks.size() == 1 ? singular : plural);
  }
  bool waits_outside(int rank) const {
    return std::ranges::any_of(verdict.waiting_outside, [rank](const OutsideParty& party) {
      return std::ranges::binary_search(party.ranks, rank);
    });
  }
  std::string why(CycleProof proof) const {
    const char* text = "these ranks show no progress, so they are presumed to wait for their own operations";
    if (proof == CycleProof::stream_order)
      text = "the order of streams and communicators alone closes the cycle";
    if (proof == CycleProof::cuda_waits)
      text = "these ranks are in CUDA calls that wait for their own operations";
    return fmt::format("unchanged for {}; {}", age, text);
  }

  Words operator()(const cause::Unknown& /*unknown*/) const {
    return {"the job's leader runs a later release, and found a cause that this one does not know", "",
            "run ncclwatch show on the leader"};
  }
  Words operator()(const cause::Healthy& /*healthy*/) const { return {"no fault was found", "", "nothing"}; }
  Words operator()(const cause::Suspended& /*suspended*/) const {
    return {"the whole job is stopped or frozen", "", "nothing; the clock restarts when the job resumes"};
  }
  Words operator()(const cause::RecentProgress& it) const {
    return {fmt::format("{} made progress within the last {}", ranks_that(culprits, "has", "have"),
                        approximate(it.within)),
            "", kBalance};
  }
  Words operator()(const cause::Working& it) const {
    const std::string summary = fmt::format("{} {}", name(it.rank), describe(it.activity));
    if (it.activity.sign == Sign::idle) return {summary, "", "nothing"};
    return {summary, "this counts as overdue after " + approximate(it.ceiling),
            fmt::format("nothing; {}", kDeclare)};
  }
  Words operator()(const cause::Overdue& it) const {
    return {
        fmt::format(
            "{} finished no operation for {}; {} {}", ranks_that(culprits, "has", "have"), age, name(it.rank),
            waits_outside(it.rank) ? "waits in torch.distributed, outside NCCL" : describe(it.activity)),
        fmt::format("work excuses a wait for {} at most; a framework's timeout may end the job first",
                    approximate(it.max_wait)),
        fmt::format("see whether {} is in an endless loop; {}", name(it.rank), kDeclare)};
  }
  Words operator()(const cause::Straggler& it) const {
    return {fmt::format("{} arriving late, by {} on average", ranks_that(culprits, "keeps", "keep"),
                        approximate(it.average)),
            fmt::format("late {} times in {}, which kept the others waiting for {}", it.times_late,
                        approximate(it.span), approximate(it.total)),
            "run `ncclwatch perf`, which says whether its host or its GPU is late, and between which lines"};
  }
  Words operator()(const cause::Silent& it) const {
    return {fmt::format("the job launched regularly, then stopped with nothing pending; {} {}",
                        name(it.host.rank), words_of(it.host, verdict.launchers).summary),
            fmt::format("no NCCL call for {}, and no rank shows progress", age),
            "read the stacks in the dump: the ranks wait outside NCCL, for instance on files"};
  }
  Words operator()(const cause::Mismatch& it) const { return words_of_mismatch(verdict, it); }
  Words operator()(const cause::Deadlock& it) const {
    Words words = words_of_deadlock(verdict, it);
    words.proof = why(it.proof);
    return words;
  }
  Words operator()(const cause::SkippedCreation& it) const {
    return {fmt::format("{} went on to {} instead of creating a communicator with the others",
                        name_ranks(culprits), describe(it.instead)),
            why(it.proof), "create and split process groups on every rank, members or not, and in one order"};
  }
  Words operator()(const cause::CreationFailed& it) const {
    const std::string summary = fmt::format("creating a communicator failed on {} with {}",
                                            name_ranks(it.ranks), name_nccl_result(it.error));
    if (it.fault == CreationFault::shared_gpu) {
      return {summary, name_ranks(culprits) + " use the same GPU",
              "set each process's device from its local rank"};
    }
    if (it.fault == CreationFault::member_exited && !culprits.empty()) {
      return {summary, ranks_that(culprits, "has", "have") + " exited, and every member is needed",
              fmt::format("read the end of {}'s log", name(culprits.front()))};
    }
    return {summary, "", "read NCCL's warning in the report, or in the job's log (NCCL_DEBUG=WARN)"};
  }
  Words operator()(const cause::MembersMissing& it) const {
    return {fmt::format("{} of a new communicator's members never called {}, and NCCL does not say which",
                        it.count, type),
            it.suspects.empty() ? "every other rank is itself waiting"
                                : "not joined, and showing no progress: " + name_ranks(it.suspects),
            "check that every member creates its process groups, and all in the same order"};
  }
  Words operator()(const cause::RankLeft& it) const {
    const Words left = words_of(it.departure, verdict.launchers);
    return {fmt::format("{} {}, and others wait for it in {}", name(it.departure.rank), left.summary, call),
            fmt::format("{}it was the first to leave, {} ago, and that operation cannot finish without it",
                        it.sees_all_ranks ? "" : "of the ranks that can be seen, ", approximate(it.ago)),
            left.next_step};
  }
  Words operator()(const cause::WaitAborted& it) const {
    const Words left = words_of(it.departure, verdict.launchers);
    return {fmt::format("{} {}, and others gave up on {}", name(it.departure.rank), left.summary, call),
            "it was the first to leave, and others then aborted after ncclRemoteError", left.next_step};
  }
  Words operator()(const cause::ExitedTooEarly& it) const {
    const Words left = words_of(it.departure, verdict.launchers);
    return {fmt::format("{} {} after its part of {}, and others still wait in it", name(it.departure.rank),
                        left.summary, call),
            "an operation can finish on one rank before its data has left that process",
            it.departure.exit.code == 0
                ? "destroy the communicator (destroy_process_group) before a rank exits"
                : left.next_step};
  }
  Words operator()(const cause::HostStuck& it) const {
    Words words = words_of(it.host, verdict.launchers);
    const std::string rank = name(it.host.rank);
    const bool is_halted = it.host.state == HostState::stopped || it.host.state == HostState::frozen;
    const std::string owed = is_outside ? "reached " + call : fmt::format("called {}", type);
    words.summary = is_halted ? fmt::format("{} {}", rank, words.summary)
                              : fmt::format("{} not {}; {} {}", ranks_that(culprits, "has", "have"), owed,
                                            culprits.size() == 1 ? "it" : rank, words.summary);
    words.proof = fmt::format("no progress for {}; {}", age, words.proof);
    const Wait wait = it.host.thread.wait;
    if ((wait == Wait::socket || wait == Wait::sleep) && !verdict.expected)
      words.next_step += fmt::format("; {}", kDeclare);
    if (operation.type == OpType::Split) words.next_step += "; every member of the parent must call a split";
    return words;
  }
  Words operator()(const cause::DeviceStuck& it) const {
    return {
        fmt::format("{} issued {}, but the GPU never gets there", ranks_that(culprits, "has", "have"), type),
        fmt::format("no earlier NCCL operation of {} is unfinished, so other GPU work blocks its stream{}",
                    name(it.rank), culprits.size() > 1 ? "; one of these GPUs may hold up the rest" : ""),
        // One of several may hold up the rest.
        culprits.size() > 1 ? kOtherKernel
                            : fmt::format("run diagnostics on {} of {} (dcgmi diag); drain it if it logs a "
                                          "hardware Xid or is named again",
                                          name_gpu(it.gpu), it.node)};
  }
  Words operator()(const cause::NeverStarts& it) const {
    return {
        fmt::format("{} issued {}, but their GPUs never get there", ranks_that(it.ranks, "has", "have"),
                    type),
        fmt::format("other GPU work has blocked their streams for {}; they may be waiting for each other, "
                    "so no GPU is named",
                    age),
        kOtherKernel};
  }
  Words operator()(const cause::NcclError& it) const {
    return {fmt::format("NCCL reports {} on {}, and {} cannot finish", name_nccl_result(it.error),
                        name_ranks(it.ranks), call),
            "a communicator does not recover from such an error",
            "restart the job, and read NCCL's warning, in the report or its log, for the link or peer that "
            "failed"};
  }
  Words operator()(const cause::NeverFinishes& it) const {
    Words words{
        fmt::format("every member started {}, and it never finishes on {}", call, name_ranks(it.ranks)),
        fmt::format("the calls match, and the last GPU reached it {} ago", age),
        "restart from the last checkpoint with NCCL_DEBUG=WARN, and have the links between these "
        "GPUs checked"};
    if (it.network == NetworkState::clear)
      words.proof +=
          "; no connection holds data, so the network is not the cause, but a GPU or NVLink may be";
    if (!it.has_moved_data) {
      words.proof += "; no operation of this job has ever finished";
      words.next_step =
          "retry with NCCL_P2P_DISABLE=1; if that works, have the admin check PCIe ACS and the IOMMU";
    } else if (operation.graph_site != 0) {
      words.next_step = "retry without CUDA graphs, or with NCCL_GRAPH_REGISTER=0";
    }
    return words;
  }
  Words operator()(const cause::BrokenLinks& /*links*/) const { return words_of_links(verdict, call); }
  Words operator()(const cause::NeverReturns& it) const {
    Words words{
        fmt::format("every member has called {}, and NCCL does not return on {}", type, name_ranks(it.ranks)),
        fmt::format("the last member called it {} ago", age),
        "keep the native stack from the dump and upgrade NCCL; do not drain the node for this"};
    if (is_teardown(operation.type)) {
      words.next_step =
          "the work is done, so stop the job; destroy CUDA graphs before the communicators that they use";
    } else if (it.on_all_members) {
      words.next_step =
          "retry with NCCL_DEBUG=INFO, and check that NCCL_SOCKET_IFNAME names an interface that "
          "all ranks reach";
    }
    return words;
  }
  Words operator()(const cause::DriverStuck& it) const {
    return {fmt::format("it is not observed whether {} has finished on {}", call, awaited),
            "the CUDA driver no longer answers the agent's polls",
            fmt::format("run nvidia-smi on {}; if that hangs too, the driver is stuck", it.node)};
  }
  Words operator()(const cause::BlindAgents& /*blind*/) const {
    return {fmt::format("{} waits for {}, whose calls the agent cannot see", call, awaited), kNoneHoldsItUp,
            "read the stacks of those ranks, and the report's section \"Not observed\""};
  }
  Words operator()(const cause::Unreadable& it) const {
    return {fmt::format("others wait for {}, and it cannot be seen whether {} works", name_ranks(culprits),
                        name(it.rank)),
            fmt::format("no progress for {}; its process cannot be read: {}", age, it.reason),
            fmt::format("look at pid {} on {}, for instance with py-spy dump", it.pid, it.node)};
  }
  Words operator()(const cause::OtherNodes& it) const {
    Words words{
        fmt::format("the culprit is {}: {} waits for {}",
                    it.spans_nodes ? "on none of these nodes" : "not on this node", call, awaited),
        fmt::format("{}; {} of the job's {} ranks can be seen", kNoneHoldsItUp, it.seen_ranks, it.world_size),
        "run ncclwatch dump on the job's other nodes, and give all the dumps to ncclwatch analyze; check "};
    words.next_step += it.dead_peer.empty() ? "that every rank loads the agent" : "this node's network";
    if (!it.dead_peer.empty()) {
      words.summary = fmt::format("{} waits for {}, and {} no longer answers", call, awaited, it.dead_peer);
    }
    return words;
  }
  Words operator()(const cause::WaitOutside& it) const {
    if (it.sees_all_ranks) {
      return {"every rank waits in torch.distributed, outside NCCL", "none has left its wait for " + age,
              "compare the ranks' stacks: they may be in different calls or groups, or wait for a key that "
              "nobody sets"};
    }
    return {fmt::format("ranks wait in torch.distributed, outside NCCL, and {} cannot be seen", awaited),
            "no rank that can be seen is known to hold them up",
            "check that every rank has started and loads the agent, and run ncclwatch status on the job's "
            "other nodes"};
  }
  Words operator()(const cause::AbsentNodes& it) const {
    const std::string nodes = name_nodes(verdict.missing_nodes());
    const auto words = [&](std::string_view what, std::string_view proof, std::string next_step) {
      return Words{fmt::format("{}, with {}, {}; {} waits for members that cannot be seen", nodes, awaited,
                               what, call),
                   fmt::format("{}; {}", kNoneHoldsItUp, proof), std::move(next_step)};
    };
    if (verdict.blames<blame::Network>()) {
      return {fmt::format("{} has lost all other nodes of the job, and may itself be the one that is cut "
                          "off; {} waits for {}",
                          it.lone_node, call, awaited),
              "their leases in etcd have expired, and the job's connections there are dead",
              "requeue the job; ncclwatch analyze on all nodes' dumps tells more of where the fault is"};
    }
    if (it.state == Absence::lost) {
      return words(
          "died or lost the network",
          it.has_dead_connections ? "the lease in etcd has expired, and the job's connections there are dead"
                                  : "the lease in etcd has expired",
          fmt::format("try to reach {}{}; if that fails, requeue the job elsewhere", nodes,
                      it.lone_node.empty() ? "" : " and " + it.lone_node + ", which may itself be cut off"));
    }
    if (it.state == Absence::silent)
      return words("gave no answer", "the lease in etcd is alive", "run ncclwatch status on " + nodes);
    return words(
        "stopped reporting", "the job kept running after that daemon was gone",
        fmt::format("start ncclwatchd on {}, or restore its connection to etcd; the ranks may be working",
                    nodes));
  }
};

// The next step for each explanation; empty if the cause's own stands.
struct Advice {
  bool names_ranks = false;

  std::string operator()(const explanation::None& /*none*/) const { return ""; }
  std::string operator()(const explanation::FaultyGpu& it) const {
    if (!it.needs_drain)
      return "restart the job; the GPU contained the error, so its node can stay in service";
    if (!names_ranks) return fmt::format("drain and reboot {}, and requeue the job", it.node);
    return fmt::format("drain {} and requeue the job; have {} checked", it.node, name_gpu(it.gpu));
  }
  std::string operator()(const explanation::FaultyPort& it) const {
    return fmt::format("restart without {}, and ask the network team to check its port {}", it.node, it.port);
  }
  std::string operator()(const explanation::PortTimeouts& /*timeouts*/) const {
    return "restart from the last checkpoint, and ask the network team why the ports in the report timed "
           "out; the fault is often at the other end of the link";
  }
  std::string operator()(const explanation::MixedVersions& /*versions*/) const {
    return "load the same NCCL version on every rank";
  }
  std::string operator()(const explanation::MixedSettings& it) const {
    return fmt::format("give {} the same value on every rank", fmt::join(it.variables, " and "));
  }
};

}  // namespace

Words words_of(const Verdict& verdict) {
  if (verdict.recorded) return *verdict.recorded;
  const Sentences sentences{verdict};
  Words words = std::visit(sentences, verdict.cause);
  if (std::string advice = std::visit(Advice{!verdict.culprits().empty()}, verdict.explanation);
      !advice.empty())
    words.next_step = std::move(advice);
  if (const auto* gpu = std::get_if<explanation::FaultyGpu>(&verdict.explanation))
    words.summary = summarise(verdict, *gpu, sentences.call);
  if (verdict.expected && verdict.severity == Severity::info) {
    words.summary += fmt::format("; the job expects \"{}\"", verdict.expected->what);
  } else if (const auto& expected = verdict.expected) {
    words.summary += fmt::format("; the job expected \"{}\" to take {} at most", expected->what,
                                 approximate(expected->until - expected->since));
  }
  if (verdict.blames<blame::Nobody>()) words.summary += "; no rank is at fault";
  return words;
}

}  // namespace ncclwatch::report
