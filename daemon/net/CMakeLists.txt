find_package(OpenSSL REQUIRED)

ncclwatch_part(net
  SOURCES answer_reader.cpp connection.cpp http_client.cpp resolver.cpp url.cpp
  USES model
  LIBRARIES Boost::headers OpenSSL::SSL fmt::fmt Threads::Threads)
