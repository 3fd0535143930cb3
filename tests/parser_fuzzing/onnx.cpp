// An ONNX model, as `gradc run` and `gradc import` read it, and a TensorProto on its own.
#include "elaborate.h"
#include "load/load.h"
#include "model/graph_file.h"
#include "mutation.h"
#include "onnx/file/protos.h"
#include "onnx/import/importer.h"

namespace gradc {
namespace {

void fuzz_model(const FileBytes& bytes) {
  const bool imports = bytes.size % 2 == 0;
  std::optional<Case> model;
  allow_bad_input([&] {
    model = Case{onnx::import_model(bytes, GRADC_MODEL_FOLDER "/input.onnx",
                                    imports ? onnx::DeadNodes::Dropped : onnx::DeadNodes::Kept)};
  });
  if (!model) return;
  if (imports) format_model(*model, "");
  elaborate_with_gradients(*model, imports);
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

template <class Number>
std::string overwritten(std::string bytes, size_t index, Number number) {
  std::memcpy(bytes.data() + index * sizeof number, &number, sizeof number);
  return bytes;
}

// Of a name, or of raw data.
std::string changed_bytes(Mutator& mutator, const std::string& bytes) {
  const size_t way = mutator.below(4);
  if (way > 1 && !bytes.empty() && bytes.size() % 4 == 0) {
    return way == 2 && bytes.size() % 8 == 0
               ? overwritten(bytes, mutator.below(bytes.size() / 8), mutator.edge_integer())
               : overwritten(bytes, mutator.below(bytes.size() / 4), static_cast<float>(mutator.edge_real()));
  }
  return Mutator::bytes(way == 0 ? "" : bytes);
}

// Changes one field at some depth, and mends the lengths around it.
std::string changed_message(Mutator& mutator, const std::string& message) {
  std::vector<onnx::Field> fields;
  size_t covered = 0;
  allow_bad_input([&] {
    onnx::for_each_field(message, [&](const onnx::Field& field) {
      fields.push_back(field);
      covered += field.whole.size();
    });
  });
  if (fields.empty() || covered < message.size()) return changed_bytes(mutator, message);
  // The larger of two, since the graph is one field of the model's few.
  const onnx::Field field = std::max(fields[mutator.below(fields.size())], fields[mutator.below(fields.size())],
                                     [](const auto& a, const auto& b) { return a.whole.size() < b.whole.size(); });
  const int wire_type = field.whole[0] & 7;
  std::string changed = varint(field.number << 3 | wire_type);
  if (const size_t way = mutator.below(20); way < 2) {
    changed = way == 0 ? "" : std::string(field.whole) + std::string(field.whole);
  } else if (field.payload) {
    const std::string payload = changed_message(mutator, std::string(*field.payload));
    changed += varint(payload.size()) + payload;
  } else {
    changed += wire_type == 0 ? varint(mutator.edge_integer())
                              : overwritten("....", 0, static_cast<float>(mutator.edge_real()));
  }
  return std::string(message).replace(field.whole.data() - message.data(), field.whole.size(), changed);
}

}  // namespace
}  // namespace gradc

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  return gradc::mutate(data, size, most, seed, [](gradc::Mutator& mutator, const std::string& model) {
    return mutator.below(8) == 0 ? gradc::Mutator::bytes(model) : gradc::changed_message(mutator, model);
  });
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gradc::fuzz_model(gradc::own_copy_of(data, size));
  gradc::join_tensor_formats();
  return gradc::fuzz_tensor_file(data, size, "input.pb");
}
