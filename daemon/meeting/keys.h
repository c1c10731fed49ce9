#pragma once

#include <memory>
#include <string>

#include "lib/base/descriptor.h"
#include "lib/base/net/tls.h"

namespace ncclwatch::meeting {

// This node's proof in one job. Each job has an authority of its own, so a node never takes another job's
// etcd for its own. The files are in memory and have no name, so no kill can leave them behind.
struct Keys {
  Descriptor authority;
  Descriptor certificate;
  Descriptor key;
  std::shared_ptr<net::Tls> tls;
};

// It may block, and throws std::runtime_error.
std::shared_ptr<const Keys> make_keys(const std::string& venue_name);

Descriptor file_in_memory(const std::string& content);

}  // namespace ncclwatch::meeting
