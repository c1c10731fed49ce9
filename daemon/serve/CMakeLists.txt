find_package(prometheus-cpp REQUIRED CONFIG)

ncclwatch_part(serve
  SOURCES alert.cpp alert_json.cpp alert_pusher.cpp control_server.cpp due_alerts.cpp exposition.cpp
          http_server.cpp idle_meter.cpp job_metrics.cpp metrics.cpp on_call_metrics.cpp progress.cpp
          snoozes.cpp status.cpp web.cpp
  USES model collect evidence incident net settings
  LIBRARIES prometheus-cpp::core spdlog::spdlog Threads::Threads)
