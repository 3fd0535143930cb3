#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "scratch.h"
#include "support/file_guard.h"
#include "support/file_set.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

ptrdiff_t files_in(const ScratchFolder& folder) { return std::distance(fs::directory_iterator(folder.path()), {}); }

// The exit status as a shell gives it.
int in_child_process(const std::function<void()>& work) {
  const pid_t child = ::fork();
  if (child == 0) {
    try {
      work();
    } catch (const Error& error) {
      ::_exit(static_cast<int>(error.kind()));
    }
    ::_exit(0);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void write_past_the_size_limit(const fs::path& path, void (*at_the_limit)(int)) {
  const rlimit small{100, 100};
  ::setrlimit(RLIMIT_FSIZE, &small);
  std::signal(SIGXFSZ, at_the_limit);
  write_file(path, std::string(1000, 'x'));
}

bool has_nameless_files(const ScratchFolder& folder) {
  const int file = ::open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600);
  return file >= 0 && ::close(file) == 0;
}

// Answers this process's requests for O_TMPFILE as NFS and FAT do.
void refuse_nameless_files() {
  sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog filter{std::size(rules), rules};
  ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

TEST_CASE("a written file replaces the old one, behind a link and with its mode") {
  const ScratchFolder folder;
  const fs::path file = folder.write("new/folders/file", "old");
  fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(file, folder / "link");
  folder.write("link", "new");
  CHECK(fs::is_symlink(folder / "link"));
  CHECK(bytes_of(file) == "new");
  CHECK(fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("a full disk is a system failure that leaves the old file and nothing else") {
  const ScratchFolder folder;
  const fs::path file = folder.write("file", "old");
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{100, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  check_fails(
      [&] {
        const std::shared_ptr<void> restore(nullptr, [&](void*) { ::setrlimit(RLIMIT_FSIZE, &before); });
        ::setrlimit(RLIMIT_FSIZE, &small);
        write_file(file, std::string(1000, 'x'));
      },
      "cannot write", ErrorKind::SystemFailure);
  std::signal(SIGXFSZ, handler);
  CHECK(bytes_of(file) == "old");
  CHECK(files_in(folder) == 1);
}

TEST_CASE("a path that cannot be used is bad input") {
  const ScratchFolder folder;
  folder.write("file", "");
  check_fails([&] { folder.write("file/inside", "x"); }, "file");
  check_fails([&] { write_file(folder.path(), "x"); }, "Is a directory");
  check_fails([&] { folder.write(std::string(300, 'n'), "x"); }, "too long");
  check_fails([&] { folder.write(std::string("file\0.npy", 9), "x"); }, "Invalid argument");
  check_fails([&] { map_file(folder / "absent"); }, "No such file");
  check_fails([&] { map_file(folder.path()); }, "Is a directory");
}

TEST_CASE("a write that is killed leaves the old file and nothing else") {
  const ScratchFolder folder;
  const fs::path file = folder.write("file", "old");
  for (const fs::path& path : {file, folder / "new"}) {
    CHECK(in_child_process([&] { write_past_the_size_limit(path, [](int) { ::raise(SIGKILL); }); }) == 128 + SIGKILL);
  }
  CHECK(bytes_of(file) == "old");
  CHECK_FALSE(fs::exists(folder / "new"));
  CHECK(files_in(folder) == (has_nameless_files(folder) ? 1 : 3));
}

TEST_CASE("a file system with no nameless files is written through a named draft") {
  const ScratchFolder folder;
  const fs::path file = folder.write("file", "old");
  const int status = in_child_process([&] {
    refuse_nameless_files();
    if (has_nameless_files(folder)) fail("the filter is not in force");
    write_file(file, "new");
    write_past_the_size_limit(file, SIG_IGN);
  });
  CHECK(status == static_cast<int>(ErrorKind::SystemFailure));
  CHECK(bytes_of(file) == "new");
  CHECK(files_in(folder) == 1);
}

TEST_CASE("files of a set change together or not at all") {
  const ScratchFolder folder;
  const fs::path old = folder.write("old", "old");
  const auto write_all = [&](const std::function<void()>& before_commit) {
    FileSet files;
    files.add(old, "new");
    for (int i = 0; i < 1100; ++i) files.add(folder / "made/here" / std::to_string(i), "new");
    files.add(folder / "last", "new");
    before_commit();
    files.commit();
  };
  check_fails([&] { write_all([] { fail("stopped"); }); }, "stopped");
  CHECK(files_in(folder) == 1);
  check_fails([&] { write_all([&] { fs::create_directory(folder / "last"); }); }, "Is a directory");
  fs::remove(folder / "last");
  CHECK(bytes_of(old) == "old");
  CHECK(files_in(folder) == 1);
  write_all([] {});
  CHECK(bytes_of(old) == "new");
  CHECK(bytes_of(folder / "made/here/1099") == "new");
  CHECK(files_in(folder) == 3);
}

TEST_CASE("an input is guarded under every name, and only during a command") {
  const ScratchFolder folder;
  const fs::path input = folder.write("input", "old");
  fs::create_symlink("input", folder / "soft");
  fs::create_hard_link(input, folder / "hard");
  {
    const FileGuard guard;
    map_file(input);
    for (const std::string name : {"input", "soft", "hard", "./input", "absent/../input"}) {
      check_fails([&] { folder.write(name, "new"); }, "is being read");
      check_fails([&] { check_output("--out", folder / name); }, "--out would replace");
    }
    check_output("--plot", folder.write("later", "old"));
    check_fails([&] { map_file(folder / "later"); }, "--plot would replace");
    check_fails([&] { check_output("--save", folder / "./later"); }, "--plot and --save name the same file");
    allow_replacing(folder / "soft");
    folder.write("input", "newer");
    CHECK(bytes_of(input) == "newer");
    folder.write("input", "newest");
  }
  CHECK(bytes_of(folder / "later") == "old");
  folder.write("later", "new");
  CHECK(bytes_of(folder / "later") == "new");
}

TEST_CASE("a file of the inputs' data is no more readable than they are") {
  const ScratchFolder folder;  // Which is private.
  const FileGuard guard;
  CHECK(permissions_of_inputs() == fs::perms::all);
  map_file(folder.write("input", "secret"));
  fs::permissions(folder.write("old", ""), fs::perms(0644));
  for (const std::string name : {"old", "new/file"}) {
    write_file(folder / name, "secret", permissions_of_inputs());
    CHECK(fs::status(folder / name).permissions() == fs::perms(0600));
  }
  CHECK(fs::status(folder / "new").permissions() == fs::perms(0700));
}

TEST_CASE("a large file has one map, and a small part of it needs none") {
  const ScratchFolder folder;
  const fs::path file = folder.write("file", std::string(2 << 20, 'a') + "end");
  const FileBytes held = map_file(file);
  CHECK(map_file(file).data == held.data);
  CHECK(map_part(file, 2 << 20, 100).text() == "end");
  CHECK(map_part(file, 3 << 20, 100).size == 0);
  folder.write("file", std::string(2 << 20, 'b') + "end");
  CHECK(map_file(file).text()[0] == 'b');
}

}  // namespace
}  // namespace gradc
