ncclwatch_part(perf USES base proto model report)
