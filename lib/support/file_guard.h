// What one command reads and writes, so that it never writes over an input, under any name, and reads a pipe once.
// Nothing is remembered or refused while there is no FileGuard: a program that embeds gradc has files of its own.
#pragma once

#include <filesystem>
#include <string_view>

#include "support/files.h"

namespace gradc {

// There is one at a time, which lives as long as the command.
class FileGuard {
 public:
  FileGuard();
  FileGuard(const FileGuard&) = delete;
  FileGuard& operator=(const FileGuard&) = delete;
  ~FileGuard();
};

// map_file does this. Call it for an input that will be read later, or by another process.
void protect_input(const std::filesystem::path& path);

// For a file whose new contents go on from its old: a case under --update, or a checkpoint. Call it before
// check_output.
void allow_replacing(const std::filesystem::path& path);

enum class OutputKind : uint8_t { File, Folder };

// Fails now, and not after long work, if the output that `flag` names cannot be written, is an input, or is another
// flag's output too. An input that turns up later fails as it is read. An empty path is no output.
void check_output(std::string_view flag, const std::filesystem::path& path, OutputKind kind = OutputKind::File);

// Every write does this.
void refuse_replacing_input(const std::filesystem::path& path);

// For a file that will hold the inputs' data: the permissions that let in nobody who cannot read them all.
std::filesystem::perms permissions_of_inputs();

// map_file does this. A process that is about to start workers does it first, so that they all get the bytes.
FileBytes read_stream_once(const std::filesystem::path& path);

// Has the next read of a named pipe wait for its next writer.
void forget_named_pipe(const std::filesystem::path& path);

}  // namespace gradc
