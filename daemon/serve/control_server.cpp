#include "daemon/serve/control_server.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/write.hpp>
#include <map>

#include "daemon/serve/listener.h"

namespace ncclwatch::serve {
namespace {

namespace asio = boost::asio;
namespace fs = std::filesystem;
using Local = asio::local::stream_protocol;
using Error = boost::system::error_code;

// Every `ncclwatch run` asks a few times a second, and a user may run one for each rank.
constexpr std::size_t kMostConnectionsPerUser = 128;
constexpr std::chrono::seconds kLifetime{20};
constexpr std::size_t kLargestRequest = 4096;
constexpr auto kOpenToAll = static_cast<fs::perms>(0666);

struct Exchange {
  std::shared_ptr<Connection<Local>> connection;
  std::string text;  // The request, and then the reply.
};

void write_reply(const std::shared_ptr<Exchange>& exchange) {
  asio::async_write(exchange->connection->socket, asio::buffer(exchange->text),
                    [exchange](Error /*error*/, std::size_t /*size*/) {});
}

// The exchange moves on to the loop, so that its socket is never closed from another thread.
ControlServer::Reply reply_to(std::shared_ptr<Exchange> exchange) {
  auto loop = exchange->connection->socket.get_executor();
  auto holder = std::make_shared<std::shared_ptr<Exchange>>(std::move(exchange));
  return [loop = std::move(loop), holder = std::move(holder)](std::string text) {
    asio::post(loop, [waiting = std::move(*holder), text = std::move(text)]() mutable {
      waiting->text = std::move(text) + '\n';
      write_reply(waiting);
    });
  };
}

}  // namespace

class ControlServer::State {
 public:
  State(asio::io_context& io, const fs::path& socket, Handler handler)
      : handler_(std::move(handler)),
        listener_(io, socket.string(), kLifetime, [this](auto connection) { read(std::move(connection)); }) {}

 private:
  void read(std::shared_ptr<Connection<Local>> connection) {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (getsockopt(connection->socket.native_handle(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;
    const Caller caller{peer.uid, peer.uid == 0 || peer.uid == geteuid()};
    connections_[caller.uid].admit(connection, kMostConnectionsPerUser);

    const auto exchange = std::make_shared<Exchange>(Exchange{std::move(connection)});
    asio::async_read_until(exchange->connection->socket,
                           asio::dynamic_buffer(exchange->text, kLargestRequest), '\n',
                           [this, exchange, caller](Error error, std::size_t length) {
                             if (error == asio::error::not_found) {
                               reply_to(exchange)(R"({"error":"the request is over 4 KiB"})");
                             } else if (!error) {
                               handler_(caller, exchange->text.substr(0, length), reply_to(exchange));
                             }
                           });
  }

  Handler handler_;
  std::map<unsigned, ConnectionPool<Local>> connections_;  // By user, so that none can crowd out another.
  Listener<Local> listener_;
};

ControlServer::ControlServer(asio::io_context& io, const fs::path& socket, Handler handler)
    : socket_(socket) {
  if (fs::is_socket(fs::symlink_status(socket))) fs::remove(socket);
  try {
    state_ = std::make_unique<State>(io, socket, std::move(handler));
  } catch (const boost::system::system_error& error) {
    throw std::runtime_error(fmt::format("cannot listen on {}: {}; choose another --socket", socket.string(),
                                         error.code().message()));
  }
  fs::permissions(socket, kOpenToAll);
}

ControlServer::~ControlServer() {
  std::error_code ignored;
  fs::remove(socket_, ignored);
}

}  // namespace ncclwatch::serve
