# The probe and the signatures are compiled in, so that no package can lack them.
foreach(name probe.py probe_collectives.py probe_common.py probe_installation.py probe_usage.py)
  file(READ probe/${name} source)
  string(APPEND PROBE "{\"${name}\", R\"embedded(${source})embedded\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS probe/${name})
endforeach()
file(READ signatures.yaml SIGNATURES)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS signatures.yaml)
configure_file(embedded.cpp.in embedded.cpp @ONLY)

ncclwatch_part(doctor
  SOURCES
    all_gather.cpp check.cpp child.cpp doctor.cpp environment.cpp host_checks.cpp launcher.cpp
    library_checks.cpp log_reader.cpp log_report.cpp log_text.cpp network_checks.cpp pci_checks.cpp
    phrase_search.cpp python.cpp pytorch_checks.cpp report.cpp settings_check.cpp signatures.cpp timeouts.cpp
    watchdog_check.cpp ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp
  USES model evidence settings)
