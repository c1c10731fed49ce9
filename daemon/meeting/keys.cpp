#include "daemon/meeting/keys.h"

#include <sys/mman.h>
#include <unistd.h>

#include <system_error>

#include "daemon/meeting/secret.h"
#include "lib/base/net/certificates.h"

namespace ncclwatch::meeting {

std::shared_ptr<const Keys> make_keys(const std::string& venue_name) {
  const net::Credential authority = net::derive_authority(users_secret() + '\0' + venue_name);
  // etcd's gateway is a client of its own server, at this address.
  const net::Credential own =
      net::issue_certificate(authority, "ncclwatch run", {"127.0.0.1"}, std::chrono::years(10));
  auto keys = std::make_shared<Keys>(
      Keys{file_in_memory(authority.certificate), file_in_memory(own.certificate), file_in_memory(own.key)});
  keys->tls = net::load_tls({path_of(keys->authority), path_of(keys->certificate), path_of(keys->key)});
  // Rank 0's node cannot know by which name the others call it.
  net::trust_any_host(*keys->tls);
  return keys;
}

Descriptor file_in_memory(const std::string& content) {
  Descriptor file(memfd_create("ncclwatch-etcd", MFD_CLOEXEC));
  if (!file || write(file.get(), content.data(), content.size()) != std::ssize(content))
    throw std::system_error(errno, std::generic_category(), "cannot make a file in memory");
  return file;
}

}  // namespace ncclwatch::meeting
