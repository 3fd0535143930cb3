#include "tensor_io/tensor_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <set>
#include <unordered_map>

#include "support/error.h"
#include "support/file_guard.h"
#include "support/file_set.h"
#include "support/json.h"
#include "support/text.h"
#include "tensor_io/deflate.h"
#include "tensor_io/gguf.h"
#include "tensor_io/member_names.h"
#include "tensor_io/npy.h"
#include "tensor_io/zip.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMembersListed = 8;
constexpr size_t kManyMembers = 32;
constexpr size_t kSafetensorsBrace = 8;  // Where the header starts.
constexpr std::chrono::seconds kLongestUnused{2};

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
  std::ranges::sort(contents.members, {}, &Member::name);
  return contents;
}

// Tells whether what was read from a file still stands, without reading it again.
class FileStamp {
 public:
  // Take it before reading. Pass the file's `previous` stamp, if there is one.
  FileStamp(const fs::path& path, const FileStamp* previous) : first_seen_(std::chrono::steady_clock::now()) {
    using std::chrono::milliseconds;
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
    // Not the time of modification, which an archive sets to anything.
    const timespec changed = status.st_ctim;
    marks_ = {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size, changed.tv_sec,
              changed.tv_nsec};
    const milliseconds tick(changed.tv_nsec == 0 ? 2000 : 20);
    const auto now = first_seen_;
    if (previous != nullptr && previous->marks_ == marks_) first_seen_ = previous->first_seen_;
    const auto age = std::chrono::system_clock::now().time_since_epoch() - std::chrono::seconds(changed.tv_sec) -
                     std::chrono::nanoseconds(changed.tv_nsec);
    // A file server's clock may be ahead of ours.
    is_settled_ = age > tick || now - first_seen_ > tick;
  }

  bool proves_unchanged(const FileStamp& later) const { return is_settled_ && marks_ == later.marks_; }

 private:
  std::array<int64_t, 5> marks_{};
  std::chrono::steady_clock::time_point first_seen_;
  bool is_settled_ = false;  // Within one tick of its file system's clock, a file can change and keep its times.
};

// A model takes each of its params from a file, and reading that file's directory each time would be quadratic.
TensorFile open_remembering(const fs::path& path) {
  struct Remembered {
    TensorFile file;
    FileStamp stamp;
    std::chrono::steady_clock::time_point used;
  };
  thread_local std::map<std::string, Remembered> remembered;
  const auto now = std::chrono::steady_clock::now();
  const auto found = remembered.find(path.native());
  const FileStamp stamp(path, found != remembered.end() ? &found->second.stamp : nullptr);
  if (found != remembered.end() && found->second.stamp.proves_unchanged(stamp)) {
    protect_input(path);
    found->second.used = now;
    return found->second.file;
  }
  std::erase_if(remembered, [&](const auto& entry) { return now - entry.second.used > kLongestUnused; });
  TensorFile file(path);
  if (file.size() >= kManyMembers || file.may_hold_blocks())  // A GGUF file has a vocabulary to step over.
    remembered.insert_or_assign(path.native(), Remembered{file, stamp, std::chrono::steady_clock::now()});
  return file;
}

bool is_shard_index(const fs::path& path) { return path.extension() == ".json"; }

// As Hugging Face's libraries save a large model: {"weight_map": {NAME: SHARD, ...}, "metadata": {...}}.
Contents open_shard_index(const FileBytes& bytes, const fs::path& folder) {
  const Json index = parse_json(bytes.text());
  const Json* shards = index.is_object() ? index.find("weight_map") : nullptr;
  if (shards == nullptr) fail("JSON holds tensors only as the index of sharded safetensors, with a \"weight_map\"");
  Contents contents;
  for (const auto& entry : shards->as_object()) {
    const fs::path shard = folder / within(in_quotes(entry.first), [&] { return entry.second.as_string(); });
    if (is_shard_index(shard)) fail("the shard {} is JSON, not a file of tensors", in_quotes(shard.native()));
    protect_input(shard);
    contents.members.push_back(
        {entry.first, [shard, name = entry.first] { return read_tensor(shard, name, name).decoded(); }});
  }
  if (const Json* metadata = index.find("metadata"); metadata != nullptr && metadata->is_object())
    contents.metadata = metadata_of(*metadata);
  return contents;
}

Contents open_path(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) return open_folder(path);
  const FileBytes bytes = map_file(path);
  return within(printable(path.native()), [&] {
    const bool is_json =
        bytes.text().substr(0, 256).find('{') != std::string_view::npos && !looks_like_safetensors(bytes.text());
    if (is_shard_index(path) && is_json) return open_shard_index(bytes, path.parent_path());
    if (looks_like_gguf(bytes.text())) return contents_of(read_gguf(bytes, path));  // It may have shards.
    return open_contents(bytes, path.filename());
  });
}

}  // namespace

struct TensorFile::Opened {
  std::string shown;
  Contents contents;
  std::unordered_map<std::string_view, const Member*> by_name{};

  Tensor decode(const Member& member) const {
    return within(contents.has_names ? fmt::format("{}: member {}", shown, in_quotes(member.name)) : shown,
                  member.decode);
  }
};

TensorFile::TensorFile(const fs::path& path) {
  const auto opened = std::make_shared<Opened>(Opened{printable(path.native()), open_path(path)});
  for (const Member& member : opened->contents.members) opened->by_name.emplace(member.name, &member);
  opened_ = opened;
}

const Contents& TensorFile::contents() const { return opened_->contents; }
bool TensorFile::contains(std::string_view name) const { return opened_->by_name.contains(name); }

std::vector<std::string> TensorFile::names() const {
  std::vector<std::string> names;
  for (const Member& member : opened_->contents.members) names.push_back(member.name);
  return names;
}

Tensor TensorFile::read(const std::string& name) const {
  if (const auto found = opened_->by_name.find(name); found != opened_->by_name.end())
    return opened_->decode(*found->second);
  const std::vector<std::string> held = names();
  std::vector<std::string> listed;
  for (size_t i = 0; i < held.size() && i <= kMembersListed; ++i)
    listed.push_back(i < kMembersListed ? in_quotes(held[i]) : "...");
  fail("{}: it has no member {}{}; it holds {}", opened_->shown, in_quotes(name),
       suggestion(name, {held.begin(), held.end()}), listed.empty() ? "no tensors" : join(listed, ", "));
}

Tensor TensorFile::pick(const std::string& name, const std::optional<std::string>& key) const {
  return !has_names() || (!key && size() == 1) ? opened_->decode(opened_->contents.members[0])
                                               : read(key.value_or(name));
}

NamedTensors TensorFile::read_all() const {
  uint64_t inflated = 0;
  for (const Member& member : opened_->contents.members) inflated += std::min(member.inflated_size, ~inflated);
  within(opened_->shown, [&] { check_inflated_size(inflated); });
  NamedTensors tensors;
  for (const Member& member : opened_->contents.members) tensors.emplace_back(member.name, opened_->decode(member));
  return tensors;
}

TensorFile open_tensor_file(const fs::path& path, const std::string& member) {
  // Listing a folder for each of its members would be quadratic.
  std::error_code ignored;
  const bool is_listed = fs::is_directory(path, ignored) && fs::is_regular_file(member_path(path, member), ignored);
  return open_remembering(is_listed ? member_path(path, member) : path);
}

Tensor read_tensor(const fs::path& path, const std::string& name, const std::optional<std::string>& key) {
  return open_tensor_file(path, key.value_or(name)).pick(name, key);
}

NamedTensors read_tensors(const fs::path& path) { return TensorFile(path).read_all(); }

void write_tensors(const fs::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  FileSet files;
  add_tensors(files, path, tensors, metadata);
  files.commit();
}

void add_tensors(FileSet& files, const fs::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  if (const TensorFormat* format = format_to_write(path)) return format->write(files, path, tensors, metadata);
  files.add_folder(path);
  for (const auto& [name, tensor] : tensors) files.add(member_path(path, name), encode_npy(tensor).parts());
}

void check_tensor_output(std::string_view flag, const fs::path& path, const std::vector<std::string>& names) {
  if (path.empty() || names_one_tensor_file(path)) return check_output(flag, path);
  check_output(flag, path, OutputKind::Folder);
  for (const std::string& name : names) check_output(flag, member_path(path, name));
}

std::vector<fs::path> shards_of(const fs::path& path) {
  if (std::error_code ignored; !is_shard_index(path) || !fs::is_regular_file(path, ignored)) return {};
  try {
    const Json index = parse_json(peek_file(path).text());
    std::set<fs::path> shards;
    for (const auto& entry : index.at("weight_map").as_object())
      shards.insert(path.parent_path() / entry.second.as_string());
    return {shards.begin(), shards.end()};
  } catch (const Error&) {
    return {};
  }
}

bool may_hold_blocks(const fs::path& path) {
  if (is_stream(path)) return true;  // To look would take its first bytes.
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return false;
  try {
    const FileBytes start = map_part(path, 0, kSafetensorsBrace + 1);
    if (looks_like_gguf(start.text()) || start.text().starts_with(kGzipMagic)) return true;
    return start.text().ends_with('{') && open_remembering(path).may_hold_blocks();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace gradc
