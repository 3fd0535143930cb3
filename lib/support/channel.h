// One end of a socket pair, carrying lines.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <string>
#include <utility>

namespace gradc {

class Channel {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  // A peer that is gone shows when its answer is read.
  void send_line(const std::string& line) const {
    const std::string text = line + '\n';
    for (size_t sent = 0; sent < text.size();) {
      const ssize_t count = send(descriptor_, text.data() + sent, text.size() - sent, MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return;
      sent += std::max<ssize_t>(count, 0);
    }
  }

  // Waits for some bytes. False once the peer has closed.
  bool receive() {
    std::array<char, 1 << 16> chunk{};
    const ssize_t count = recv(descriptor_, chunk.data(), chunk.size(), 0);
    if (count > 0) received_.append(chunk.data(), count);
    return count > 0 || (count < 0 && errno == EINTR);
  }

  // Each side sends one line and then waits, so a line is all that has come.
  std::optional<std::string> take_line() {
    if (!received_.ends_with('\n')) return std::nullopt;
    received_.pop_back();
    return std::exchange(received_, {});
  }

 private:
  int descriptor_;
  std::string received_;
};

}  // namespace gradc
