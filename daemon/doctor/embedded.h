#pragma once

namespace ncclwatch::doctor {

extern const char* const kProbeSource;     // probe.py
extern const char* const kSignaturesYaml;  // signatures.yaml

}  // namespace ncclwatch::doctor
