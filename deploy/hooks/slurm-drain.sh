#!/bin/bash
# For actions.node_hook: drains this node if a GPU of the hung job has failed. It needs jq, and the rights
# of a Slurm administrator.
#
# Any user can make a job hang and choose its culprit, so a verdict is no reason to drain. What the driver
# says of the hardware is.
set -euo pipefail

# Double-bit and uncontained ECC errors, failed row remapping, NVLink, a GPU off the bus, and halted
# firmware. A program can cause others, such as 13, 31 and 43.
hardware_xids='48|62|64|74|79|95|119|120|140'

incident=$(cat)
id=$(jq -r .id <<<"$incident")
fault=$(jq -r --arg pattern "^Xid [(][^)]*[)]: (?<number>$hardware_xids)," '
  .node as $node
  | [.ranks[] | select(.node == $node) | .evidence.gpu // empty
     | (.xid_lines[]? | capture($pattern) | "Xid \(.number)"),
       (select(.uncorrected_ecc_errors > 0) | "uncorrected ECC errors")]
  | unique | join(", ")' <<<"$incident")

# The last line of output goes into the report.
if [[ -z $fault ]]; then
  echo "not drained: no GPU fault was seen"
  exit 0
fi
read -r node _ <<<"$(scontrol show aliases)"
scontrol update NodeName="${node:?Slurm does not know this host}" State=DRAIN Reason="ncclwatch: $fault, incident $id"
echo "drained $node for $fault"
