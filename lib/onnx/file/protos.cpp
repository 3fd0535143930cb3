#include "onnx/file/protos.h"

#include <utility>

#include "support/error.h"

namespace gradc::onnx {
namespace {

using google::protobuf::io::CodedInputStream;

constexpr size_t kLongestVarint = 10;

[[noreturn]] void fail_damaged() { fail("it is cut short, damaged, or not an ONNX file"); }

CodedInputStream stream_over(std::string_view bytes) {
  if (bytes.size() > INT32_MAX) fail_damaged();
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int>(bytes.size()));
}

uint64_t take_varint(std::string_view& bytes) {
  CodedInputStream stream = stream_over(bytes.substr(0, kLongestVarint));
  uint64_t value = 0;
  if (!stream.ReadVarint64(&value)) fail_damaged();
  bytes.remove_prefix(stream.CurrentPosition());
  return value;
}

std::string_view take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) fail_damaged();
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

}  // namespace

void for_each_field(std::string_view message, const std::function<void(const Field&)>& visit) {
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  while (!message.empty()) {
    const std::string_view start = message;
    const uint64_t tag = take_varint(message);
    std::optional<std::string_view> payload;
    switch (tag & 7) {
      case kVarint: take_varint(message); break;
      case kFixed64: take(message, 8); break;
      case kFixed32: take(message, 4); break;
      case kDelimited: payload = take(message, take_varint(message)); break;
      default: fail_damaged();
    }
    visit({tag >> 3, start.substr(0, start.size() - message.size()), payload});
  }
}

void merge(std::string_view bytes, google::protobuf::MessageLite& message) {
  CodedInputStream stream = stream_over(bytes);
  if (!message.MergePartialFromCodedStream(&stream) || !stream.ConsumedEntireMessage()) fail_damaged();
}

std::vector<std::string> newer_field(std::string_view unknown_fields, uint64_t number) {
  std::vector<std::string> payloads;
  for_each_field(unknown_fields, [&](const Field& field) {
    if (field.number == number && field.payload) payloads.emplace_back(*field.payload);
  });
  return payloads;
}

}  // namespace gradc::onnx
