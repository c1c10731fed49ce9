// Instantiating and replaying captured graphs.
#include <map>

#include "tests/sim/cuda/capture.h"
#include "tests/sim/cuda/model.h"

// NOLINTNEXTLINE(readability-identifier-naming): cuda.h dictates the name.
struct CUgraphExec_st {
  std::shared_ptr<const ncclwatch::sim::Graph> nodes;
  // Branch 0 runs on the launching stream, and the others on these.
  std::map<std::size_t, std::shared_ptr<ncclwatch::sim::Queue>> branches;
  ncclwatch::sim::Point last_replay;
};

namespace ncclwatch::sim {
namespace {

using Executables = Handles<CUgraphExec_st>;

void replay(CUgraphExec_st& executable, Queue& origin) {
  origin.push_wait(executable.last_replay);
  for (const auto& [branch, queue] : executable.branches) queue->push_wait(origin.tail());

  std::vector<Point> finished;
  for (const CUgraphNode_st& node : *executable.nodes) {
    Queue& queue = node.branch == 0 ? origin : *executable.branches.at(node.branch);
    for (CUgraphNode dependency : node.dependencies) queue.push_wait(finished[dependency->index]);
    if (Task task = node.launch()) queue.push(std::move(task));
    finished.push_back(queue.tail());
  }

  for (const auto& [branch, queue] : executable.branches) origin.push_wait(queue->tail());
  executable.last_replay = origin.tail();
}

}  // namespace

extern "C" {

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph, unsigned long long /*flags*/) {
  return driver_call(__func__, [&] {
    CUgraphExec_st executable{.nodes = Handles<CUgraph_st>::get(graph).nodes};
    for (const CUgraphNode_st& node : *executable.nodes) {
      if (node.branch != 0) executable.branches.try_emplace(node.branch, std::make_shared<Queue>());
    }
    *handle = Executables::create(std::move(executable));
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return driver_call(__func__, [&] {
    CUstream_st& stream = stream_of(handle);
    refuse_if_capturing(stream);
    replay(Executables::get(executable), ordered_queue(stream));
  });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return driver_call(__func__, [&] {
    Graph& all = *Handles<CUgraph_st>::get(graph).nodes;
    *count = nodes == nullptr ? all.size() : std::min(*count, all.size());
    for (std::size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = &all[i];
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return driver_call(__func__, [&] { Handles<CUgraph_st>::destroy(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return driver_call(__func__, [&] {
    for (const auto& [branch, queue] : Executables::get(executable).branches) queue->close();
    Executables::destroy(executable);
  });
}

}  // extern "C"
}  // namespace ncclwatch::sim
