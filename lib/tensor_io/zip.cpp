#include "tensor_io/zip.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "support/error.h"
#include "support/text.h"
#include "tensor_io/bytes.h"
#include "tensor_io/deflate.h"

namespace gradc {
namespace {

// Each record opens with one of these.
constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kEnd64Locator = "PK\6\7";

constexpr uint64_t kMaxInflated = uint64_t{2} << 30;
constexpr size_t kEndSize = 22;
constexpr size_t kLocatorSize = 20;
constexpr size_t kLocalHeaderSize = 30;
constexpr uint64_t kSeeZip64 = 0xffffffff;  // Stands for a value that is in the 64-bit field.
constexpr uint64_t kZip64Field = 1;
constexpr uint64_t kAlignmentField = 0xa11e;
constexpr uint64_t kZip64Version = 45;
constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;
constexpr uint64_t kEncryptedFlag = 1;
constexpr uint64_t kUtf8Flag = 0x800;
constexpr uint64_t kFirstDate = 0x21;  // 1980-01-01, so that equal contents give equal files.
constexpr int64_t kAlignment = 64;

void expect_record(ByteReader& reader, std::string_view signature) {
  if (reader.take(signature.size()).text() != signature)
    fail("the archive is damaged: a record is not where its directory says");
}

struct Directory {
  uint64_t size;
  uint64_t offset;
};

// The last record's comment may hold anything, its signature too. The true one's comment ends the file, unless the
// file was padded.
size_t find_end_record(const FileBytes& archive) {
  std::optional<size_t> padded;
  for (size_t comment = 0; comment <= kLongestZipText && kEndSize + comment <= archive.size; ++comment) {
    const size_t start = archive.size - kEndSize - comment;
    if (!archive.text().substr(start).starts_with(kEnd)) continue;
    const uint64_t stated = ByteReader(archive, start + kEndSize - 2).little_endian(2);
    if (stated == comment) return start;
    if (stated < comment && !padded) padded = start;
  }
  if (!padded) fail("the archive has no directory at its end: it is cut short, or not a .npz file");
  return *padded;
}

Directory find_directory(const FileBytes& archive) {
  const size_t end = find_end_record(archive);
  if (end < kLocatorSize || !archive.text().substr(end - kLocatorSize).starts_with(kEnd64Locator)) {
    return {ByteReader(archive, end + 12).little_endian(4), ByteReader(archive, end + 16).little_endian(4)};
  }
  ByteReader reader(archive, ByteReader(archive, end - kLocatorSize + 8).little_endian(8));
  expect_record(reader, kEnd64);
  reader.skip(36);  // Its size, versions, disk numbers and counts.
  const uint64_t size = reader.little_endian(8);
  return {size, reader.little_endian(8)};
}

void read_zip64_sizes(ByteReader extra, ZipEntry& entry) {
  while (extra.remaining() >= 4) {
    const uint64_t id = extra.little_endian(2);
    ByteReader field(extra.take(extra.little_endian(2)));
    if (id != kZip64Field) continue;
    for (uint64_t* value : {&entry.size, &entry.stored_size, &entry.offset}) {
      if (*value == kSeeZip64) *value = field.little_endian(8);
    }
  }
}

ZipEntry read_entry(ByteReader& reader) {
  ZipEntry entry;
  expect_record(reader, kDirectoryEntry);
  reader.skip(4);  // Versions.
  entry.flags = reader.little_endian(2);
  entry.method = reader.little_endian(2);
  reader.skip(4);  // Time and date.
  entry.crc = reader.little_endian(4);
  entry.stored_size = reader.little_endian(4);
  entry.size = reader.little_endian(4);
  const uint64_t name_size = reader.little_endian(2);
  const uint64_t extra_size = reader.little_endian(2);
  const uint64_t comment_size = reader.little_endian(2);
  reader.skip(8);  // Disk number and attributes.
  entry.offset = reader.little_endian(4);
  entry.name = reader.take(name_size).text();
  read_zip64_sizes(ByteReader(reader.take(extra_size)), entry);
  reader.skip(comment_size);
  return entry;
}

// Little-endian integers, each given as its value and its width in bytes.
std::string fields(std::initializer_list<std::pair<uint64_t, size_t>> values) {
  std::string bytes;
  for (const auto& [value, width] : values) append_little_endian(value, width, bytes);
  return bytes;
}

// What a local header and a directory entry have in common. Sizes always go in the 64-bit field.
std::string shared_fields(const ZipEntry& entry, size_t extra_size) {
  return fields({{kZip64Version, 2}, {kUtf8Flag, 2}, {kStored, 2}, {0, 2}, {kFirstDate, 2}, {entry.crc, 4}}) +
         fields({{kSeeZip64, 4}, {kSeeZip64, 4}, {entry.name.size(), 2}, {extra_size, 2}});
}

std::string local_header(const ZipEntry& entry) {
  std::string extra = fields({{kZip64Field, 2}, {16, 2}, {entry.size, 8}, {entry.size, 8}});
  const auto unpadded = static_cast<int64_t>(entry.offset + kLocalHeaderSize + entry.name.size() + extra.size() + 6);
  const size_t padding = round_up(unpadded, kAlignment) - unpadded;
  extra += fields({{kAlignmentField, 2}, {2 + padding, 2}, {kAlignment, 2}}) + std::string(padding, '\0');
  return std::string(kLocalHeader) + shared_fields(entry, extra.size()) + entry.name + extra;
}

std::string directory_entry(const ZipEntry& entry) {
  const std::string extra = fields({{kZip64Field, 2}, {24, 2}, {entry.size, 8}, {entry.size, 8}, {entry.offset, 8}});
  return std::string(kDirectoryEntry) + fields({{kZip64Version, 2}}) + shared_fields(entry, extra.size()) +
         fields({{0, 2}, {0, 8}, {kSeeZip64, 4}}) + entry.name + extra;
}

std::string end_records(uint64_t count, uint64_t size, uint64_t offset, std::string_view comment) {
  const uint64_t short_count = std::min<uint64_t>(count, 0xffff);
  std::string bytes;
  if (count > 0) {  // NumPy knows an empty archive by its first record.
    bytes += std::string(kEnd64) + fields({{44, 8}, {kZip64Version, 2}, {kZip64Version, 2}, {0, 8}}) +
             fields({{count, 8}, {count, 8}, {size, 8}, {offset, 8}});
    bytes += std::string(kEnd64Locator) + fields({{0, 4}, {offset + size, 8}, {1, 4}});
  }
  return bytes + std::string(kEnd) + fields({{0, 4}, {short_count, 2}, {short_count, 2}}) +
         fields({{std::min(size, kSeeZip64), 4}, {std::min(offset, kSeeZip64), 4}, {comment.size(), 2}})
             .append(comment);
}

}  // namespace

bool looks_like_zip(std::string_view bytes) { return bytes.starts_with(kLocalHeader) || bytes.starts_with(kEnd); }

std::vector<ZipEntry> list_zip(const FileBytes& archive) {
  const Directory directory = find_directory(archive);
  // By its size and not its count of entries, which some writers let wrap at 65,536.
  ByteReader reader(ByteReader(archive, directory.offset).take(directory.size));
  std::vector<ZipEntry> entries;
  uint64_t unclaimed = archive.size;
  while (reader.remaining() > 0) {
    const ZipEntry& entry = entries.emplace_back(read_entry(reader));
    // Members that overlapped could multiply a small file without bound.
    if (entry.stored_size > unclaimed) fail("the archive is damaged: its members claim more bytes than it has");
    unclaimed -= entry.stored_size;
  }
  return entries;
}

std::string_view zip_comment(const FileBytes& archive) {
  const size_t end = find_end_record(archive) + kEndSize;
  return archive.text().substr(end, ByteReader(archive, end - 2).little_endian(2));
}

void check_inflated_size(uint64_t size) {
  if (size <= kMaxInflated) return;
  fail("it decompresses past the limit of {}, to {} bytes: save it uncompressed, as with numpy.savez",
       format_bytes(kMaxInflated), size);
}

FileBytes extract_zip(const FileBytes& archive, const ZipEntry& entry) {
  if ((entry.flags & kEncryptedFlag) != 0) fail("it is encrypted");
  if (entry.method != kStored && entry.method != kDeflated) {
    fail("compression method {} is not supported: use deflate, as numpy.savez_compressed does", entry.method);
  }
  check_inflated_size(entry.inflated_size());
  ByteReader reader(archive, entry.offset);
  expect_record(reader, kLocalHeader);
  reader.skip(kLocalHeaderSize - 8);
  const uint64_t name_size = reader.little_endian(2);
  const uint64_t extra_size = reader.little_endian(2);
  if (reader.take(name_size).text() != entry.name)
    fail("the archive is damaged: its directory points to another member");
  reader.skip(extra_size);
  FileBytes bytes = reader.take(entry.stored_size);
  if (entry.method == kDeflated) bytes = inflate_exactly(bytes, entry.size);
  if (bytes.size != entry.size || checksum({bytes.data.get(), bytes.size}) != entry.crc) {
    fail("the archive is damaged: the data does not match its stated size and checksum");
  }
  return bytes;
}

void add_zip(FileSet& files, const std::filesystem::path& path, const std::vector<ZipMember>& members,
             std::string_view comment) {
  std::deque<std::string> headers;  // `parts` points into these.
  std::vector<std::span<const std::byte>> parts;
  std::string directory;
  uint64_t offset = 0;
  for (const ZipMember& member : members) {
    if (member.name.size() > kLongestZipText) fail("the name {} is too long for a zip archive", in_quotes(member.name));
    ZipEntry entry{.name = member.name, .offset = offset};
    for (const auto& part : member.parts) {
      entry.crc = checksum(part, entry.crc);
      entry.size += part.size();
    }
    parts.push_back(std::as_bytes(std::span(headers.emplace_back(local_header(entry)))));
    parts.insert(parts.end(), member.parts.begin(), member.parts.end());
    offset += headers.back().size() + entry.size;
    directory += directory_entry(entry);
  }
  directory += end_records(members.size(), directory.size(), offset, comment);
  parts.push_back(std::as_bytes(std::span(directory)));
  files.add(path, parts);
}

}  // namespace gradc
