"""How far each rank of one job has got, how fast its operations are, and who holds it up."""

from fleet import ALERT_COLUMNS, WATCHED_GPUS
from grafana_foundation_sdk.builders.dashboard import Dashboard, QueryVariable, Row
from grafana_foundation_sdk.builders.timeseries import Panel
from grafana_foundation_sdk.models.dashboard import VariableRefresh, VariableSort
from panels import SOURCE, board, graph, listing

THIS_JOB = 'job_id="$job_id"'
RANKS = f"ncclwatch_rank_info{{{THIS_JOB}}}"
PLACE = "instance, job_slot, local_rank"
MOST_LINES = 16  # A job may have thousands of ranks.
RANK = "rank {{rank}}"
OPERATION = "{{operation}}"
GROUP = "{{group}}"


def of_job(series: str) -> str:
    """The series of this job's ranks, with their global rank as a label."""
    return f"({series}) * on ({PLACE}) group_left (rank) max by ({PLACE}, rank) ({RANKS})"


def rate_by(labels: str, counter: str) -> str:
    return f"sum by ({labels}) ({of_job(f'rate(ncclwatch_{counter}[$__rate_interval])')})"


def mean_duration_by(labels: str) -> str:
    total, count = (rate_by(labels, f"operation_duration_seconds_{part}") for part in ("sum", "count"))
    return f"({total} / ({count} > 0))"


def foremost(pick: str, series: str) -> str:
    return f"{pick}({MOST_LINES}, max by (rank) ({series}))"


def progress() -> list[Panel]:
    issued = of_job("ncclwatch_rank_issued_sequence")
    return [
        graph(
            "Progress by rank",
            f"Operations issued each second, for the {MOST_LINES} slowest ranks.",
            foremost("bottomk", rate_by("rank", "operations_total")),
            RANK,
            "ops",
        ),
        graph(
            "Lag by rank",
            "Collectives behind the foremost rank. Nodes are scraped at different moments, so between "
            "nodes it is exact only while the job stands still. Pipeline stages need not agree.",
            foremost("topk", f"scalar(max({issued})) - {issued}"),
            RANK,
        ),
        graph(
            "Time since the last progress",
            "Up to one scrape interval is normal.",
            foremost("topk", of_job("time() - ncclwatch_rank_last_progress_timestamp_seconds")),
            RANK,
            "s",
        ),
        graph(
            "Pending operations",
            "In a hang, a rank that has none is the one that the others wait for.",
            foremost("bottomk", of_job("ncclwatch_rank_pending_operations")),
            RANK,
        ),
    ]


def operations() -> list[Panel]:
    buckets = rate_by("operation, le", "operation_duration_seconds_bucket")
    traffic, count = (rate_by("operation", name) for name in ("operation_bytes_total", "operations_total"))
    return [
        graph(
            "Latency by operation, mean",
            "Time on the GPU, with the wait for the last rank, from a sample of the operations.",
            mean_duration_by("operation"),
            OPERATION,
            "s",
        ),
        graph(
            "Latency by operation, 99th percentile",
            "The buckets are a factor of ten apart, so read it as an order of magnitude.",
            f"histogram_quantile(0.99, {buckets}) > 0",
            OPERATION,
            "s",
        ),
        graph(
            "Bandwidth by operation",
            "Mean size over mean latency, for one rank. AllGather and ReduceScatter count one rank's share.",
            f"{traffic} / ({count} > 0) / {mean_duration_by('operation')}",
            OPERATION,
            "Bps",
        ),
        graph("Traffic by operation", "Bytes handed to NCCL by all ranks.", traffic, OPERATION, "Bps"),
    ]


def by_group(metric: str) -> str:
    slots = f"max by (instance, job_slot) (ncclwatch_job_info{{{THIS_JOB}}})"
    return f"avg by (group) (ncclwatch_group_{metric} * on (instance, job_slot) group_left () {slots})"


def time_spent() -> list[Panel]:
    blamed = f'max by (culprit, culprit_nodes) (ncclwatch:alert:best{{{THIS_JOB}, alert="straggler"}})'
    return [
        graph(
            "Waiting by group",
            "The share of the time in which a member waits for the last one. It may overlap with compute.",
            by_group("waiting_ratio"),
            GROUP,
            "percentunit",
        ),
        graph(
            "Transfer by group",
            "The share of the time in which a member transfers. It may overlap with compute.",
            by_group("transfer_ratio"),
            GROUP,
            "percentunit",
        ),
        graph(
            "Bus bandwidth by group",
            "As nccl-tests defines it, for the call that transfers longest.",
            by_group("bus_bandwidth_bytes_per_second"),
            GROUP,
            "Bps",
        ),
        graph(
            "Ranks that wait least",
            "The rank that arrives last waits for nobody, so a straggler is the lowest line.",
            foremost("bottomk", of_job("ncclwatch_rank_waiting_ratio")),
            RANK,
            "percentunit",
        ),
        graph("Stragglers", "As named by the daemons.", blamed, "{{culprit}} on {{culprit_nodes}}"),
    ]


def gpus() -> list[Panel]:
    # Ranks can share a GPU, and two exporters can report one.
    ranks = f"max by (UUID, rank) ({WATCHED_GPUS.replace('ncclwatch_rank_info', RANKS)})"
    return [
        graph(
            title,
            f"The {MOST_LINES} {'highest' if pick == 'topk' else 'lowest'}, joined by the GPU's UUID.",
            foremost(pick, f"{ranks} * on (UUID) group_left () max by (UUID) (DCGM_FI_DEV_{field})"),
            RANK,
            unit,
        )
        for title, pick, field, unit in (
            ("Utilisation", "bottomk", "GPU_UTIL", "percent"),
            ("Power", "bottomk", "POWER_USAGE", "watt"),
            ("SM clock", "bottomk", "SM_CLOCK", "suffix: MHz"),
            ("Temperature", "topk", "GPU_TEMP", "celsius"),
        )
    ]


def build() -> Dashboard:
    job = board("ncclwatch-job", "ncclwatch / Job", "now-1h")
    job.with_variable(
        QueryVariable("job_id")
        .label("Job")
        .datasource(SOURCE)
        .query("label_values(ncclwatch_job_info, job_id)")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.NUMERICAL_DESC)
    )
    alerts = f"ncclwatch:alert:best{{{THIS_JOB}}}"
    job.with_panel(listing("Alert", "Empty while the job is snoozed.", alerts, ALERT_COLUMNS).height(4))
    for title, panels in (
        ("Progress", progress()),
        ("Operations", operations()),
        ("Where the time goes", time_spent()),
        ("GPUs (from dcgm-exporter)", gpus()),
    ):
        job.with_row(Row(title))
        for panel in panels:
            job.with_panel(panel)
    return job
