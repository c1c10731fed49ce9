#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <functional>
#include <memory>
#include <utility>

// What the web and control servers share. Only their source files include it.
namespace ncclwatch::serve {

// It lives for as long as a pending operation holds it.
template <typename Protocol>
struct Connection {
  explicit Connection(typename Protocol::socket accepted)
      : socket(std::move(accepted)), deadline(socket.get_executor()) {}

  // Cancels what is pending, and never throws.
  void close() { const typename Protocol::socket closed = std::move(socket); }

  typename Protocol::socket socket;
  boost::asio::steady_timer deadline;
};

// A bounded set of connections. The oldest makes room for the newest, so that clients that dawdle
// cannot keep a prompt one out.
template <typename Protocol>
class ConnectionPool {
 public:
  void admit(const std::shared_ptr<Connection<Protocol>>& connection, std::size_t limit) {
    std::erase_if(open_, [](const auto& known) { return known.expired(); });
    if (open_.size() >= limit) {
      open_.front().lock()->close();
      open_.pop_front();
    }
    open_.push_back(connection);
  }

 private:
  std::deque<std::weak_ptr<Connection<Protocol>>> open_;
};

// Accepts connections, and closes each when `lifetime` is up.
template <typename Protocol>
class Listener {
 public:
  using Accepted = std::function<void(std::shared_ptr<Connection<Protocol>>)>;

  // Throws boost::system::system_error.
  Listener(boost::asio::io_context& io, const typename Protocol::endpoint& endpoint,
           std::chrono::seconds lifetime, Accepted accepted)
      : acceptor_(io, endpoint), pause_(io), lifetime_(lifetime), accepted_(std::move(accepted)) {
    accept();
  }

  typename Protocol::endpoint endpoint() const { return acceptor_.local_endpoint(); }

 private:
  using Error = boost::system::error_code;

  void accept() {
    acceptor_.async_accept([this](Error error, typename Protocol::socket socket) {
      if (error == boost::asio::error::operation_aborted) return;
      if (error) return accept_later();
      start(std::make_shared<Connection<Protocol>>(std::move(socket)));
      accept();
    });
  }

  // With no descriptor left, trying again at once would spin.
  void accept_later() {
    pause_.expires_after(std::chrono::milliseconds(100));
    pause_.async_wait([this](Error cancelled) {
      if (!cancelled) accept();
    });
  }

  void start(std::shared_ptr<Connection<Protocol>> connection) {
    connection->deadline.expires_after(lifetime_);
    connection->deadline.async_wait([weak = std::weak_ptr(connection)](Error /*cancelled*/) {
      if (const auto late = weak.lock()) late->close();
    });
    accepted_(std::move(connection));
  }

  typename Protocol::acceptor acceptor_;
  boost::asio::steady_timer pause_;
  std::chrono::seconds lifetime_;
  Accepted accepted_;
};

}  // namespace ncclwatch::serve
