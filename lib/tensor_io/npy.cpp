#include "tensor_io/npy.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "support/error.h"
#include "support/file_set.h"
#include "support/text.h"
#include "tensor_io/bytes.h"
#include "tensor_io/format.h"

namespace gradc {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;

// NumPy's code for a dtype, less the byte order: "f4", "u1".
std::string type_code(DType dtype) {
  const char kind = is_float(dtype) ? 'f' : dtype == DType::Bool ? 'b' : lowest_integer(dtype) < 0 ? 'i' : 'u';
  return fmt::format("{}{}", kind, size_of(dtype));
}

// The format allows whatever numpy.dtype() takes. These are its spellings whose size is the same everywhere.
std::string_view usual_code(std::string_view code) {
  constexpr std::string_view kSpellings[][3] = {{"b1", "?", "bool"},    {"i1", "b", "int8"},    {"u1", "B", "uint8"},
                                                {"i2", "h", "int16"},   {"u2", "H", "uint16"},  {"i4", "i", "int32"},
                                                {"u4", "I", "uint32"},  {"i8", "q", "int64"},   {"u8", "Q", "uint64"},
                                                {"f2", "e", "float16"}, {"f4", "f", "float32"}, {"f8", "d", "float64"}};
  for (const auto& [usual, letter, name] : kSpellings) {
    if (code == letter || code == name) return usual;
  }
  return code;
}

void read_type(std::string_view descr, ArrayLayout& layout) {
  layout.big_endian = descr.starts_with('>');
  std::string_view code = usual_code(descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0));
  layout.is_u64 = code == "u8";
  if (layout.is_u64) code = "i8";
  // NumPy saves ml_dtypes' bfloat16, which JAX and ONNX use, as two bytes of no type.
  if (code == "V2" || code == "bfloat16") {
    layout.dtype = DType::BF16;
    return;
  }
  for (const DType dtype : all_dtypes()) {
    if (dtype == DType::BF16 || code != type_code(dtype)) continue;
    layout.dtype = dtype;
    return;
  }
  if (code.starts_with('O')) fail("it holds pickled Python objects, which are refused: save an array of numbers");
  fail("its NumPy dtype {} is not supported: save real numbers, integers or bools, as with astype('float32')",
       in_quotes(descr));
}

// The few Python literals that a header holds.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  ArrayLayout parse() {
    ArrayLayout layout;
    std::set<std::string_view> keys;
    expect("{");
    sequence("}", [&] {
      const std::string_view key = string();
      if (!keys.insert(key).second) fail("the .npy header repeats {}", in_quotes(key));
      expect(":");
      read_member(key, layout);
    });
    if (keys.size() != 3) fail("the .npy header lacks one of 'descr', 'fortran_order' and 'shape'");
    return layout;
  }

 private:
  void read_member(std::string_view key, ArrayLayout& layout) {
    if (key == "descr") {
      if (accept("[")) fail("it holds a structured array, which is not supported: save each field by itself");
      read_type(string(), layout);
    } else if (key == "fortran_order") {
      layout.column_major = accept("True");
      if (!layout.column_major) expect("False");
    } else if (key == "shape") {
      expect("(");
      size_t rank = 0;
      sequence(")", [&] {
        if (const int64_t size = integer(); ++rank <= kMaxRank) layout.shape.push_back(size);
      });
      if (rank > kMaxRank) fail("its rank is past the limit of {}: it has {} axes", kMaxRank, rank);
    } else {
      fail("the .npy header has the unknown key {}", in_quotes(key));
    }
  }

  template <class Item>
  void sequence(std::string_view end, const Item& item) {
    while (!accept(end)) {
      item();
      if (!accept(",")) return expect(end);
    }
  }

  std::string_view string() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const size_t length = rest_.find(quote);
    if (length == std::string_view::npos) fail_expecting("a closing quote");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  int64_t integer() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc()) fail_expecting("a size that fits 64 bits");
    rest_.remove_prefix(end - rest_.begin());
    accept("L");  // Python 2 marked long integers.
    return value;
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expecting(in_quotes(token));
  }

  [[noreturn]] void fail_expecting(std::string_view expected) const {
    fail("the .npy header is damaged: expected {} at {}", expected, in_quotes(rest_.substr(0, 24)));
  }

  std::string_view rest_;
};

bool looks_like_npy(std::string_view bytes) { return bytes.starts_with(kNpyMagic); }

void write_npy(FileSet& files, const std::filesystem::path& path, const NamedTensors& tensors,
               const Metadata& /*metadata*/) {
  if (tensors.size() != 1) {
    fail("cannot write {} tensors to {}, which holds one: name a folder, a .npz or a .safetensors", tensors.size(),
         in_quotes(path.native()));
  }
  files.add(path, encode_npy(tensors[0].second).parts());
}

}  // namespace

const TensorFormat kNpyFormat{".npy", {".npy"}, looks_like_npy, open_single<decode_npy>, write_npy};

Tensor decode_npy(const FileBytes& bytes) {
  if (!looks_like_npy(bytes.text())) fail("this is not a .npy file: it does not start with \\x93NUMPY");
  ByteReader reader(bytes, kNpyMagic.size());
  const uint64_t major = reader.little_endian(1);
  const uint64_t minor = reader.little_endian(1);
  if (major < 1 || major > 3 || minor != 0)
    fail(".npy version {}.{} is unknown: 1.0 to 3.0 are supported", major, minor);
  const ArrayLayout layout = HeaderParser(reader.take(reader.little_endian(major == 1 ? 2 : 4)).text()).parse();
  const FileBytes data = reader.rest();
  const size_t size = element_count(layout.shape) * size_of(layout.dtype);
  if (size < data.size && data.text().substr(size).starts_with(kNpyMagic)) {
    fail("it holds several arrays, saved one after another: put them in a .npz, or each in its own file");
  }
  return decode_array(data, layout);
}

NpyFile encode_npy(const Tensor& tensor) {
  const Tensor values = tensor.dtype() == DType::BF16 ? tensor.converted(DType::F32) : tensor;
  const std::string sizes = format_shape(values.shape());
  std::string dictionary = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                       size_of(values.dtype()) == 1 ? '|' : '<', type_code(values.dtype()),
                                       sizes.substr(1, sizes.size() - 2), values.shape().size() == 1 ? "," : "");
  std::string header(kNpyMagic);
  header += {1, 0};
  const int64_t start = std::ssize(header) + 2;
  dictionary.resize(round_up(start + std::ssize(dictionary) + 1, kHeaderAlignment) - start, ' ');
  dictionary.back() = '\n';
  append_little_endian(dictionary.size(), 2, header);
  return {header + dictionary, values};
}

}  // namespace gradc
