#include "tensor_io/tensor_file.h"

#include <zlib.h>

#include <fstream>

#include <cmath>

#include "load/load.h"
#include "scratch.h"

namespace gradc {
namespace {

using namespace std::string_literals;

std::string little(uint64_t value, size_t width) { return {reinterpret_cast<const char*>(&value), width}; }

std::string npy(const std::string& descr, const std::string& shape, const std::string& data, bool fortran = false,
                char version = 1) {
  const std::string header =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", descr, fortran ? "True" : "False", shape);
  return "\x93NUMPY"s + version + '\0' + little(header.size(), version == 1 ? 2 : 4) + header + data;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return little(header.size(), 8) + header + data;
}

std::string compress(std::string data, int window_bits) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, data.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(data.data());
  stream.avail_in = data.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string gzip(const std::string& data) { return compress(data, MAX_WBITS + 16); }

// A 32-bit archive of one deflated member.
std::string zip(const std::string& name, const std::string& data, uint64_t stated_size) {
  const std::string packed = compress(data, -MAX_WBITS);
  const uLong crc = crc32(0, reinterpret_cast<const Bytef*>(data.data()), data.size());
  const std::string fields = little(20, 4) + little(8, 6) + little(crc, 4) + little(packed.size(), 4) +
                             little(stated_size, 4) + little(name.size(), 4);
  const std::string local = "PK\3\4" + fields + name + packed;
  const std::string entry = "PK\1\2" + little(20, 2) + fields + std::string(14, '\0') + name;
  return local + entry + "PK\5\6" + little(0, 4) + little(1, 2) + little(1, 2) + little(entry.size(), 4) +
         little(local.size(), 6);
}

Tensor read(const std::string& bytes, const std::string& file_name = "file") {
  const ScratchFolder folder;
  return read_tensor(folder.write(file_name, bytes), "x");
}

void check_reads(const std::string& bytes, const std::string& type, const Reals& values) {
  INFO(bytes);
  const Tensor tensor = read(bytes);
  CHECK(format_type(tensor.dtype(), tensor.shape()) == type);
  CHECK(tensor.reals() == values);
}

void check_file_refused(const std::string& bytes, const std::string& part, const std::string& file_name = "file") {
  INFO(bytes);
  check_fails([&] { read(bytes, file_name); }, part);
}

TEST_CASE("bf16 is read as NumPy saves it") {
  const std::string bytes = npy("'<V2'", "(2,)", "\xc0\x3f\0\xc0"s);
  check_reads(bytes, "bf16[2]", {1.5, -2});
  check_reads(zip("x.npy", bytes, bytes.size()), "bf16[2]", {1.5, -2});
  check_file_refused(npy("'|V4'", "(1,)", "abcd"), "not supported");
}

TEST_CASE("gzip members may be padded with zeros, and with nothing else") {
  const std::string padding(700, '\0');
  check_reads(gzip("1\n") + padding + gzip("2\n") + padding, "f64[2, 1]", {1, 2});
  check_file_refused(gzip("1\n") + "2\n", "its last 2 bytes are not gzip");
  join_tensor_formats();
  CHECK(read(gzip("\x08\x01\x10\x01\x4a\x04\0\0\xc0\x3f"s), "x.pb.gz").reals() == Reals{1.5});
}

TEST_CASE("a member or a shard that is not used cannot fail the load") {
  const ScratchFolder folder;
  folder.write("one.safetensors", safetensors(R"({"a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
      "odd": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [1, 2]}})",
                                              "\7\0"s));
  const TensorFile file(folder.write("model.safetensors.index.json", R"({"metadata": {"total_size": 3},
      "weight_map": {"a": "one.safetensors", "odd": "one.safetensors", "b": "absent.safetensors"}})"));
  CHECK(file.names() == std::vector<std::string>{"a", "odd", "b"});
  CHECK(file.metadata() == Metadata{{"total_size", "3"}});
  CHECK(file.read("a").reals() == Reals{7});
  check_fails([&] { file.read("odd"); }, "F8_E4M3");
  check_fails([&] { file.read("b"); }, "absent.safetensors");
  check_fails([&] { read_tensors(folder.write("loop.json", R"({"weight_map": {"a": "loop.json"}})")); }, "is JSON");
}

TEST_CASE("metadata of any length survives, and is no member") {
  const ScratchFolder folder;
  for (const std::string name : {"a.npz", "a.safetensors"}) {
    for (const Metadata& metadata : {Metadata{}, {{"k", "PK\5\6"}}, {{"k", std::string(70000, 'v')}}}) {
      write_tensors(folder / name, {{"x", Tensor(DType::F32, {1})}}, metadata);
      CHECK(TensorFile(folder / name).metadata() == metadata);
      CHECK(TensorFile(folder / name).size() == 1);
    }
  }
}

TEST_CASE("a file of many members that is rewritten in place, at once, is read again") {
  const ScratchFolder folder;
  NamedTensors tensors;
  for (int i = 0; i < 100; ++i) tensors.emplace_back(std::to_string(i), Tensor(DType::U8, {1}));
  const std::filesystem::path path = folder / "a.safetensors";
  write_tensors(path, tensors);
  for (int value = 1; value < 50; ++value) {
    std::fstream(path).seekp(-1, std::ios::end).put(static_cast<char>(value));
    CHECK(read_tensor(path, "99").at(0).integer == value);
  }
}

TEST_CASE("every dtype and shape survives every format that is written") {
  NamedTensors tensors = {{"scalar", Tensor::of_reals(DType::F32, {}, {2.5})},
                          {"empty", Tensor(DType::F64, {3, 0})},
                          {"../up/%41\x1b.名", Tensor::of_integers(DType::I64, {1}, {INT64_MIN})}};
  for (const DType dtype : all_dtypes())
    tensors.emplace_back(name_of(dtype), Tensor::of_reals(dtype, {3, 1}, {1, 0, 77}));
  for (const std::string name : {"out.safetensors", "out.npz", "out"}) {
    const ScratchFolder folder;
    write_tensors(folder / name, tensors);
    CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
    CHECK(read_tensors(folder / name).size() == tensors.size());
    for (const auto& [key, tensor] : tensors) {
      const bool widened = tensor.dtype() == DType::BF16 && name != "out.safetensors";
      CHECK(read_tensor(folder / name, key).same_bits(widened ? tensor.converted(DType::F32) : tensor));
    }
  }
}

TEST_CASE("a member of a .npz cannot climb out of the folder that it is unzipped in") {
  const ScratchFolder folder;
  const Tensor one = Tensor::of_reals(DType::F32, {1}, {1});
  write_tensors(folder / "out.npz", {{"a/../../up", one}, {"/layer/100%", one}});
  const FileBytes bytes = map_file(folder / "out.npz");
  CHECK(bytes.text().find("a%2F..%2F..%2Fup.npy") != std::string_view::npos);
  CHECK(bytes.text().find("/layer/100%.npy") != std::string_view::npos);
  CHECK(read_tensors(folder / "out.npz")[0].first == "a/../../up");
}

TEST_CASE("a member is chosen by key, by name, or by being alone") {
  const ScratchFolder folder;
  const Tensor one = Tensor::of_reals(DType::F32, {1}, {1});
  write_tensors(folder / "two.safetensors", {{"weight", one}, {"bias", Tensor(DType::F32, {2})}}, {{"epoch", "3"}});
  std::filesystem::rename(folder / "two.safetensors", folder / "two");
  write_tensors(folder / "one.npz", {{"arr_0", one}});
  write_tensors(folder / "steps/7", {{"y", one}});
  CHECK(read_tensor(folder / "two", "bias", "weight").same_bits(one));
  CHECK(read_tensor(folder / "one.npz", "x").same_bits(one));
  CHECK(TensorFile(folder / "two").metadata() == Metadata{{"epoch", "3"}});
  CHECK(read_tensors(folder / "steps").at(0).first == "7/y");
  check_fails([&] { read_tensor(folder / "two", "wieght"); }, "no member 'wieght' (did you mean 'weight'?)");
  check_fails([&] { read_tensor(folder / "one.npz", "x", "x"); }, "it holds 'arr_0'");
  check_fails([&] { write_tensors(folder / "a.npy", {{"a", one}, {"b", one}}); }, "holds one");
}

TEST_CASE("binary files read in every layout") {
  for (const char version : {1, 2, 3})
    check_reads(npy("'<i2'", "(2,)", "\1\0\xff\xff"s, false, version), "i16[2]", {1, -1});
  check_reads(npy("'|u1'", "(2L, 3L)", "\1\4\2\5\3\6", true), "u8[2, 3]", {1, 2, 3, 4, 5, 6});
  check_reads(npy("'>f2'", "(2,)", "\x3c\0\xc1\0"s), "f16[2]", {1, -2.5});
  check_reads(npy("'<u8'", "()", little(7, 8)), "i64[]", {7});
  check_reads(npy("'int16'", "()", little(7, 2)), "i16[]", {7});
  check_reads(npy("'>f'", "()", "\x40\x20\0\0"s), "f32[]", {2.5});
  CHECK(read(npy("'|b1'", "(1,)", "\xff")).bytes()[0] == std::byte{1});
  const std::string small = npy("'|i1'", "(2,)", "\1\xfe");
  check_reads(zip("x.npy", small, small.size()), "i8[2]", {1, -2});
  check_reads(safetensors(R"({"__metadata__":{"a":"b"},"x":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})",
                          "\0\0\x20\x40"s),
              "f32[1]", {2.5});
  const std::string idx = "\0\0\x0b\2\0\0\0\1\0\0\0\2\1\0\xff\xfe"s;
  for (const std::string& bytes : {idx, gzip(idx), gzip(idx.substr(0, 5)) + gzip(idx.substr(5))})
    check_reads(bytes, "i16[1, 2]", {256, -2});
}

TEST_CASE("lying and foreign files are refused with the cause") {
  check_file_refused(npy("'|O'", "(1,)", "\x80\3."), "pickled");
  check_file_refused(npy("'<c8'", "(0,)", ""), "'<c8' is not supported");
  check_file_refused(npy("[('a', '<f4')]", "(0,)", ""), "structured");
  check_file_refused(npy("'<f4'", "(1000000000,)", "abcd"), "cut short");
  check_file_refused(npy("'|u1'", "(1,)", "ab"), "the data has 2");
  check_file_refused(npy("'<f4'", "(4294967296, 4294967296)", ""), "past the limit");
  check_file_refused(npy("'<f4'", "(-1,)", ""), "negative");
  check_file_refused(npy("'<u8'", "()", little(UINT64_MAX, 8)), "i64 cannot hold");
  check_file_refused(npy("'<f4'", "()", "abcd", false, 4), "version 4.0");
  check_file_refused(npy("'|u1'", "(1, 1, 1, 1, 1, 1, 1, 1, 1)", "a"), "rank is past the limit");
  const std::string small = npy("'|u1'", "(1,)", "\1");
  check_file_refused(small + small, "several arrays");
  check_file_refused(zip("x.npy", small, 10), "more than its stated");
  check_file_refused(zip("x.npy", small, 1'000'000'000), "less than its stated");
  check_file_refused(zip("x.npy", small, 4'000'000'000), "past the limit");
  check_file_refused(zip("archive/data.pkl", "", 0), "PyTorch pickle");
  const auto member = [](const char* name, int start, int end) {
    return fmt::format(R"("{}":{{"dtype":"U8","shape":[2],"data_offsets":[{},{}]}})", name, start, end);
  };
  check_file_refused(safetensors("{" + member("x", 0, 2) + "," + member("y", 1, 3) + "}", "abc"), "overlap");
  check_file_refused(safetensors("{" + member("x", 1, 3) + "}", "abc"), "no tensor holds bytes 0 to 1");
  check_file_refused(safetensors("{" + member("x", 0, 3) + "}", "abc"), "promises u8[2]");
  check_file_refused(little(UINT64_MAX, 8) + "{}", "past the limit", "a.safetensors");
  check_file_refused("not an array", "not a .npy file", "a.npy");
  check_file_refused(
      "\x7f"
      "ELF\2\1\1",
      "format is unknown");
  check_file_refused("version https://git-lfs.github.com/spec/v1\n", "git lfs pull", "a.npy");
}

TEST_CASE("an archive's directory is found behind any comment, and read whole") {
  const std::string array = npy("'|u1'", "(1,)", "\7");
  const std::string archive = zip("x.npy", array, array.size());
  const std::string comment = "PK\5\6" + std::string(30, '\0');
  check_reads(archive.substr(0, archive.size() - 2) + little(comment.size(), 2) + comment, "u8[1]", {7});
  check_reads(archive + std::string(100, '\0'), "u8[1]", {7});
  check_reads(std::string(archive).replace(archive.size() - 14, 4, little(0, 4)), "u8[1]", {7});  // A wrapped count.
  check_file_refused(std::string(archive).replace(30, 1, "y"), "points to another member");
}

TEST_CASE("a written archive aligns each member with the extra field that APPNOTE 4.6.11 gives") {
  const ScratchFolder folder;
  for (size_t length = 1; length <= 64; ++length) {
    write_tensors(folder / "a.npz", {{std::string(length, 'x'), Tensor(DType::F32, {1})}});
    const std::string archive = bytes_of(folder / "a.npz");
    const size_t field = 30 + length + 4 + 20;  // After the header, the name and the 64-bit sizes.
    const size_t data = archive.find("\x93NUMPY");
    CHECK(data % 64 == 0);
    CHECK(archive.substr(field, 6) == little(0xa11e, 2) + little(data - field - 4, 2) + little(64, 2));
    std::filesystem::remove(folder / "a.npz");
  }
}

TEST_CASE("a file cut at any byte is refused, and a damaged archive fails its checksum") {
  const ScratchFolder folder;
  const NamedTensors tensors = {{"x", Tensor::of_reals(DType::F32, {2}, {1, 2})}};
  for (const char* name : {"a.npy", "a.npz", "a.safetensors"}) write_tensors(folder / name, tensors);
  folder.write("a-ubyte.gz", gzip("\0\0\x08\1\0\0\0\2ab"s));
  for (const std::string name : {"a.npy", "a.npz", "a.safetensors", "a-ubyte.gz"}) {
    const std::string whole = bytes_of(folder / name);
    for (size_t size = 0; size < whole.size(); ++size) check_file_refused(whole.substr(0, size), name + ": ", name);
  }
  std::string damaged = bytes_of(folder / "a.npz");
  damaged[damaged.find("PK\1\2") - 1] ^= 1;
  check_file_refused(damaged, "checksum");
}

TEST_CASE("a CSV reads the same however it was saved") {
  for (const char* text :
       {"1.5,-2\n3,4000\n", "1.5,-2\r\n3,4e3", "1.5,-2\r3,+4000\r", "\xef\xbb\xbfx,y\n1.5,-2\n3,4000\n",
        "Report; 2024, final\n\nx,y\n1.5, -2\n\n3, 4000\n,\n", "Exported,2024\nx,y\n1.5,-2\n3,4000",
        "x;y\n1,5;-2\n3;4.000,0\n", "x\ty\n1,5\t-2\n3\t4000\n", "\"a,\n\"\"b\",y\n\"1.5\",\"-2\"\n3,\"4,000.0\"\n",
        "\"1,5\",\u22122\n3,4\u202f000\n", "sep=|\n1.5|-2\n3|4000\n", "# x y\n 1.5   -2\n 3 4000\n",
        "1.5,-2,\n3,4000,\n", ",x,y\n0,1.5,-2\n1,3,4000\n", "\"\",\"x\",\"y\"\n\"1\",1.5,-2\n\"2\",3,4000\n",
        "1.5,\t-2\n3 ,\t4000\n"}) {
    check_reads(text, "f64[2, 2]", {1.5, -2, 3, 4000});
  }
  check_reads(
      "\xff\xfe"
      "1\0\t\0"
      "2\0"s,
      "f64[1, 2]", {1, 2});
  check_reads(gzip("my label\nTRUE\nfalse\n-inf\n"), "f64[3, 1]", {1, 0, -INFINITY});
  check_reads("1,234;2\n", "f64[1, 2]", {1.234, 2});
  check_reads("1.234;2\n0.125;3\n", "f64[2, 2]", {1.234, 2, 0.125, 3});
  for (const char* titles : {"Report\n\"\"\nprice\n", "Report\n\nx1\n", "Report\n\nSales 2024\n", "#TODO\n# Really?\n"})
    check_reads(titles + "1.234\n"s, "f64[1, 1]", {1.234});
  CHECK(read("9007199254740993,1").integers() == std::vector<int64_t>{9007199254740993, 1});
}

TEST_CASE("a CSV never loses a row or invents a value") {
  check_file_refused("1,2,3\n4,,6\n", "row 2, column 2: the cell is empty");
  check_file_refused("1,2,\n4,5,6\n", "row 1, column 3: the cell is empty");
  check_file_refused(",2,3\n4,5,6\n", "row 1, column 1: the cell is empty");
  check_file_refused("a,b,c\n1,2,\n4,5,\n", "row 2, column 3: the cell is empty");
  check_file_refused("1\n\"\"\n3\n", "row 2, column 1: the cell is empty");
  check_file_refused("1,2x,3\n4,5,6\n", "row 1, column 2: '2x' is not a number");
  check_file_refused("a,b\nl,2\n4,5\n", "row 2, column 1: 'l' is not a number");
  check_file_refused("NA\n1\n", "row 1, column 1: 'NA'");
  check_file_refused("1\n#N/A\n", "row 2, column 1: '#N/A'");
  for (const std::string error : {"#SPILL!", "#WERT!", "#NV", "#DIV/0!"})
    check_file_refused("1;2\n" + error + ";4\n", "row 2, column 1: '" + error);
  for (const std::string slip : {"price\nabout 1.5", "price\n１．５", "\n$1.5", "price\n\"\""})
    check_file_refused(slip + "\n2\n", "row 2, column 1");
  check_file_refused("1;2.000\n3;12.345\n", "'2.000' in row 1, column 2 is ambiguous");
  check_file_refused("a,kind\n1,iris\n2,rose\n", "row 2, column 2: 'iris'");
  check_file_refused("1,2\n3,4\ntotal\n", "row 3, column 1: 'total'");
  check_file_refused("1;2\n3\n", "row 2 has 1 column, but row 1 has 2");
  check_file_refused("1,2\n3,4,5\n", "row 2 has 3 columns");
  check_file_refused("1.234;0,5\n", "ambiguous");
  check_file_refused("\"1,234\",5\n", "ambiguous");
  check_file_refused("price\n1,5\n2,25\n", "ambiguous");
  check_file_refused("1,\"2\n", "never closed");
  check_file_refused("a,b\n", "no row of numbers");
}

}  // namespace
}  // namespace gradc
