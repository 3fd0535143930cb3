#include "formats/tensor_file.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <memory>
#include <unordered_map>

#include "formats/contents.h"
#include "formats/npy.h"
#include "formats/zip.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMembersListed = 8;
constexpr size_t kManyMembers = 32;

bool starts_wide_control(std::string_view text) {
  return text.size() > 1 && text[0] == '\xc2' && static_cast<unsigned char>(text[1]) < 0xa0;
}

// Other names stay as they are in a .npz, since they are NumPy's keys. Tools that unzip drop a leading slash.
bool is_unsafe_in_zip(std::string name) {
  std::ranges::replace(name, '\\', '/');
  return ('/' + name).find("/../") != std::string::npos || name.find('\0') != std::string::npos;
}

// Percent signs stand for what a file name cannot hold, or should not: a separator, a control or a leading dot.
std::string escape_name(std::string_view name) {
  std::string escaped;
  for (size_t i = 0; i < name.size(); ++i) {
    const auto byte = static_cast<unsigned char>(name[i]);
    const bool unsafe = starts_wide_control(name.substr(i)) || (i > 0 && starts_wide_control(name.substr(i - 1))) ||
                        byte < 0x20 || byte == 0x7f || byte == '/' || byte == '\\' || byte == '%' ||
                        (byte == '.' && escaped.empty());
    escaped += unsafe ? fmt::format("%{:02X}", byte) : std::string(1, static_cast<char>(byte));
  }
  return escaped;
}

std::string unescape_name(std::string_view escaped) {
  std::string name;
  for (size_t i = 0; i < escaped.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = escaped.data() + i + 1;
    const bool is_code =
        escaped[i] == '%' && i + 2 < escaped.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    name += is_code ? static_cast<char>(byte) : escaped[i];
    if (is_code) i += 2;
  }
  return name;
}

void unescape_zip_names(Contents& contents) {
  for (Member& member : contents.members) {
    if (std::string name = unescape_name(member.name); is_unsafe_in_zip(name)) member.name = std::move(name);
  }
}

Contents open_folder(const fs::path& folder) {
  Contents contents;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error); !error && entry != end(entry); entry.increment(error)) {
    const std::string relative = entry->path().lexically_relative(folder).native();
    if (std::error_code ignored; !relative.ends_with(".npy") || entry->is_directory(ignored)) continue;
    contents.members.push_back({unescape_name(relative.substr(0, relative.size() - 4)),
                                [path = entry->path()] { return decode_npy(map_file(path)); }});
  }
  if (error) fail("cannot read the folder {}: {}", in_quotes(folder.native()), error.message());
  std::sort(contents.members.begin(), contents.members.end(),
            [](const Member& a, const Member& b) { return a.name < b.name; });
  return contents;
}

// A file or folder, open for taking tensors by name. Its errors start with its path.
class TensorFile {
 public:
  explicit TensorFile(const fs::path& path) : shown_(printable(path.native())) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
      contents_ = open_folder(path);
    } else {
      const FileBytes bytes = map_file(path);
      contents_ = within(shown_, [&] { return open_contents(bytes, path.filename()); });
      if (bytes.text().starts_with("PK")) unescape_zip_names(contents_);
    }
    for (const Member& member : contents_.members) by_name_.emplace(member.name, &member);
  }
  TensorFile(const TensorFile&) = delete;
  TensorFile& operator=(const TensorFile&) = delete;

  const Contents& contents() const { return contents_; }

  Tensor read(const std::string& name, const std::optional<std::string>& key, bool wants_column = false) const {
    if (wants_column && contents_.decode_as_column) return decode({"", contents_.decode_as_column});
    if (const auto found = by_name_.find(key.value_or(name)); found != by_name_.end()) return decode(*found->second);
    if (!contents_.has_names || (!key && contents_.members.size() == 1)) return decode(contents_.members[0]);
    std::vector<std::string_view> names;
    std::vector<std::string> listed;
    for (const Member& member : contents_.members) {
      names.push_back(member.name);
      if (listed.size() <= kMembersListed)
        listed.push_back(listed.size() < kMembersListed ? in_quotes(member.name) : "...");
    }
    fail("{}: it has no member {}{}; it holds {}", shown_, in_quotes(key.value_or(name)),
         suggestion(key.value_or(name), names), listed.empty() ? "no tensors" : join(listed, ", "));
  }

  NamedTensors read_all() const {
    NamedTensors tensors;
    for (const Member& member : contents_.members) tensors.emplace_back(member.name, decode(member));
    return tensors;
  }

 private:
  Tensor decode(const Member& member) const {
    return within(contents_.has_names ? fmt::format("{}: member {}", shown_, in_quotes(member.name)) : shown_,
                  member.decode);
  }

  std::string shown_;
  Contents contents_;
  std::unordered_map<std::string_view, const Member*> by_name_;
};

// A model takes each of its params from one file, and reading that file's directory each time would be quadratic.
std::shared_ptr<const TensorFile> open_remembering(const fs::path& path) {
  struct Remembered {
    fs::path path;
    fs::file_time_type written;
    uintmax_t size = 0;
    std::shared_ptr<const TensorFile> file;
  };
  thread_local Remembered last;
  std::error_code error;
  const fs::file_time_type written = fs::last_write_time(path, error);
  const uintmax_t size = fs::file_size(path, error);
  if (!error && last.file && last.path == path && last.written == written && last.size == size) return last.file;
  // A file written within the clock's last tick could change again and keep its time.
  const bool settled = !error && written < fs::file_time_type::clock::now() - std::chrono::seconds(2);
  auto file = std::make_shared<const TensorFile>(path);
  if (settled && file->contents().members.size() >= kManyMembers) last = {path, written, size, file};
  return file;
}

void write_npz(const fs::path& path, const NamedTensors& tensors) {
  std::vector<NpyFile> files;
  for (const auto& named : tensors) files.push_back(encode_npy(named.second));
  std::vector<ZipMember> members;
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string& name = tensors[i].first;
    members.push_back({(is_unsafe_in_zip(name) ? escape_name(name) : name) + ".npy", files[i].parts()});
  }
  write_zip(path, members);
}

}  // namespace

Tensor read_tensor(const fs::path& path, const std::string& name, const std::optional<std::string>& key,
                   bool wants_column) {
  return open_remembering(path)->read(name, key, wants_column);
}

TensorType read_tensor_type(const fs::path& path, const std::string& name, const std::optional<std::string>& key) {
  const auto file = open_remembering(path);
  const Tensor tensor = file->read(name, key);
  return {file->contents().has_dtype ? tensor.dtype() : DType::F32, tensor.shape()};
}

NamedTensors read_tensors(const fs::path& path) { return TensorFile(path).read_all(); }

Safetensors read_safetensors(const fs::path& path) {
  const TensorFile file(path);
  if (!file.contents().has_names)
    fail("{}: it holds one nameless tensor, not named ones as .safetensors does", printable(path.native()));
  return {file.read_all(), file.contents().metadata};
}

void write_tensors(const fs::path& path, const NamedTensors& tensors) {
  std::string extension = path.extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (extension == ".safetensors") return write_safetensors(path, {tensors, {}});
  if (extension == ".npz") return write_npz(path, tensors);
  if (extension == ".npy") {
    if (tensors.size() != 1) {
      fail("cannot write {} tensors to {}, which holds one: name a folder, a .npz or a .safetensors", tensors.size(),
           in_quotes(path.native()));
    }
    return write_file(path, encode_npy(tensors[0].second).parts());
  }
  make_folders(path);
  for (const auto& [name, tensor] : tensors)
    write_file(path / (escape_name(name) + ".npy"), encode_npy(tensor).parts());
}

}  // namespace gradc
