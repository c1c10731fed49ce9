find_package(ZLIB REQUIRED)

ncclwatch_part(cluster
  SOURCES abridge.cpp cluster.cpp etcd.cpp judge.cpp leader.cpp member.cpp messages.cpp roster.cpp runs.cpp
    seat.cpp session.cpp trouble.cpp wire.cpp
  USES model net diagnose incident
  LIBRARIES spdlog::spdlog ZLIB::ZLIB)
