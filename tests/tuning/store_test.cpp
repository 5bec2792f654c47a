#include "tune/store.hpp"

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "core/text.hpp"
#include "support/device_test.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::detail {
namespace {

using test::contents_of;
using test::write_file;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const std::string damaged_store = "gemmet tuning store, format 1\nrubbish\n";

StoreKey key(int number) {
  return {"card", "blas 1.0", "problem " + std::to_string(number) + std::string(200, '.')};
}

pid_t in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  return child;
}

bool ended_well(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

class StoreFile : public testing::Test {
 protected:
  bool add(Store& store, int number, const std::string& choice = "rule") {
    return store.add(key(number), {choice, 1e-6, 2e-6}, warnings).is_in_file;
  }
  bool add(int number, const std::string& choice = "rule") {
    Store store{path, false};
    return add(store, number, choice);
  }
  /// How many of the first keys a new reader finds.
  int found_of(int count) {
    Store store{path, true};
    store.refresh(warnings);
    int found = 0;
    for (int number = 0; number < count; ++number) found += store.find(key(number)) ? 1 : 0;
    return found;
  }

  test::ScratchFolder folder;
  std::string path = folder / "store";
  Warnings warnings;
};

TEST_F(StoreFile, FormatOneIsReadAsItWasReleased) {
  for (const std::string end : {"\n", "\r\n"}) {
    write_file(path, fmt::format("gemmet tuning store, format 1{0}# note{0}"
                                 "card\tblas 1.0\tp\told\t9.00\t-{0}   {0}"
                                 "card\tblas 1.0\tp\tpad>cublaslt:66.1\t1.50\t3.00",
                                 end));
    ASSERT_TRUE(add(0));
    Store store{path, true};
    store.refresh(warnings);
    const StoredChoice entry = store.find({"card", "blas 1.0", "p"}).value_or(StoredChoice{});
    EXPECT_EQ(entry.choice, "pad>cublaslt:66.1");
    EXPECT_DOUBLE_EQ(entry.seconds, 1.5e-6);
    EXPECT_FALSE(store.find({"card", "blas 1.1", "p"}));
    EXPECT_FALSE(store.find({"other card", "blas 1.0", "p"}));
    EXPECT_THAT(warnings, IsEmpty());
  }
}

TEST_F(StoreFile, AReleasedStoreOpensWholeAndIsAddedTo) {
  const std::string released = contents_of(GEMMET_DATA_DIR "/store-h100.txt");
  write_file(path, released);
  ASSERT_TRUE(add(0));
  EXPECT_THAT(contents_of(path), testing::StartsWith(released));
  Store store{path, true};
  store.refresh(warnings);
  int entries = 0;
  for (std::string_view rest = released; !rest.empty();) {
    std::string_view line = take_until(rest, '\n');
    if (!line.starts_with("NVIDIA")) continue;
    const auto field = [&] { return std::string{take_until(line, '\t')}; };
    const StoreKey own{field(), field(), field()};
    EXPECT_EQ(store.find(own).value_or(StoredChoice{}).choice, field());
    ++entries;
  }
  EXPECT_EQ(entries, 15);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(StoreFile, AFileThatIsNoStoreIsNeverTouched) {
  Store opened_before{path, false};
  add(opened_before, 0);
  const std::string good = contents_of(path);
  for (const std::string& text :
       {std::string{"m,n,k\n1,2,3\n"}, std::string{"a\t1\t2\t3\t4\t5\n"}, std::string{"# Notes\n"},
        std::string(100, '\0'), "Our store is:\n" + good, std::string(100000, '\n') + "text"}) {
    write_file(path, text);
    EXPECT_FALSE(add(opened_before, 1));
    warnings.clear();
    EXPECT_FALSE(add(1));
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("is no store")));
    EXPECT_EQ(contents_of(path), text);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator{folder / ""}, {}), 1);
  }
}

TEST_F(StoreFile, ABlankFileBecomesAStore) {
  for (const char* blank : {"", "\n", " "}) {
    write_file(path, blank);
    EXPECT_TRUE(add(0));
    EXPECT_EQ(found_of(1), 1);
    EXPECT_THAT(warnings, IsEmpty());
  }
}

TEST_F(StoreFile, ManyProcessesLoseNothingEvenWhileOneRepairsIt) {
  constexpr int writers = 8;
  constexpr int each = 40;
  write_file(path, damaged_store);
  std::vector<pid_t> children(writers);
  for (int writer = 0; writer < writers; ++writer) {
    children[writer] = in_child([&] {
      Store store{path, false};
      bool is_fine = true;
      for (int turn = 0; turn < each; ++turn) {
        is_fine = add(store, (writer * each) + turn) && is_fine;
      }
      return is_fine;
    });
  }
  for (const pid_t child : children) EXPECT_TRUE(ended_well(child));
  EXPECT_EQ(found_of(writers * each), writers * each);
  EXPECT_THAT(warnings, IsEmpty());
  EXPECT_EQ(contents_of(path + ".damaged"), damaged_store);
}

TEST_F(StoreFile, TheFirstOfTwoWritersOfOneKeyWins) {
  Store late{path, false};
  late.refresh(warnings);
  add(0, "early");
  EXPECT_EQ(late.add(key(0), {"late"}, warnings).choice, "early");
  // One that it has seen, and could not use, it may replace.
  EXPECT_EQ(late.add(key(0), {"anew"}, warnings).choice, "anew");
  EXPECT_THAT(contents_of(path), HasSubstr("\tearly\t"));
}

TEST_F(StoreFile, AKilledWriterLeavesAGoodFile) {
  int known = 0;
  for (int round = 0; round < 20; ++round) {
    const pid_t child = in_child([&] {
      Store store{path, false};
      for (int number = known; add(store, number);) ++number;
      return false;
    });
    while (found_of(known + 1) == known) std::this_thread::yield();
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    const int now = found_of(known + 5000);
    EXPECT_EQ(found_of(now), now);
    known = now;
  }
  EXPECT_THAT(warnings, IsEmpty());
  // No entry straddles two pages, where a write can be cut.
  const std::string text = contents_of(path);
  for (std::size_t end = 4096; end < text.size(); end += 4096) EXPECT_EQ(text[end - 1], '\n');
}

TEST_F(StoreFile, AFullDiskLeavesTheFileAsItWas) {
  add(0);
  for (const std::string damage : {"", "rubbish\n"}) {
    const std::string before = contents_of(path) + damage;
    write_file(path, before);
    EXPECT_TRUE(ended_well(in_child([&] {
      const rlimit limit{before.size() + 20, before.size() + 20};
      setrlimit(RLIMIT_FSIZE, &limit);
      Store store{path, false};
      return !add(store, 1) && store.find(key(1)) &&
             warnings.back().find("cannot be written") != std::string::npos;
    })));
    EXPECT_EQ(contents_of(path), before);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator{folder / ""}, {}), 1);
  }
}

TEST_F(StoreFile, DamageCostsOnlyItsOwnLinesAndIsSetAside) {
  for (int number = 0; number < 3; ++number) add(number);
  const std::string good = contents_of(path);
  std::string zeroed = good;
  zeroed.replace(good.find("problem 1"), 20, 20, '\0');
  int round = 0;
  for (const auto& [damaged, left] : {std::pair{zeroed, 2},
                                      {good.substr(0, good.size() - 40), 2},
                                      {good + "x", 3},
                                      {damaged_store, 0}}) {
    write_file(path, damaged);
    warnings.clear();
    EXPECT_EQ(found_of(3), left);
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("is damaged")));
    EXPECT_EQ(contents_of(path), damaged);
    EXPECT_TRUE(add(3));
    EXPECT_EQ(contents_of(path + (++round == 1 ? ".damaged" : ".damaged." + std::to_string(round))),
              damaged);
    warnings.clear();
    EXPECT_EQ(found_of(4), left + 1);
    EXPECT_THAT(warnings, IsEmpty());
  }
}

TEST_F(StoreFile, ANewerFormatIsNeverTouched) {
  Store opened_before{path, false};
  add(opened_before, 0);
  const std::string newer = test::replaced(contents_of(path), "format 1", "format 2");
  write_file(path, newer);
  EXPECT_FALSE(add(opened_before, 1));
  EXPECT_FALSE(add(opened_before, 2));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("has format 2")));
  EXPECT_EQ(found_of(1), 0);
  EXPECT_EQ(contents_of(path), newer);
}

TEST_F(StoreFile, RemarksMayStandAboveTheTitle) {
  add(0);
  const std::string remarked = "# Our plans.\n\n" + contents_of(path);
  write_file(path, remarked);
  EXPECT_TRUE(add(1));
  EXPECT_EQ(found_of(2), 2);
  EXPECT_THAT(warnings, IsEmpty());

  const std::string newer = test::replaced(remarked, "format 1", "format 2");
  write_file(path, newer);
  EXPECT_FALSE(add(2));
  EXPECT_EQ(contents_of(path), newer);
}

TEST_F(StoreFile, ReadOnlyKeepsNewChoicesInMemory) {
  Store store{path, true};
  store.refresh(warnings, true);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cannot be read")));
  EXPECT_FALSE(add(store, 0));
  EXPECT_TRUE(store.find(key(0)));
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(StoreFile, ALinkStaysALinkAndAFolderIsRefused) {
  write_file(folder / "real", damaged_store);
  std::filesystem::create_symlink(folder / "real", path);
  EXPECT_TRUE(add(0));
  EXPECT_TRUE(std::filesystem::is_symlink(path));
  path = folder / "new/folders/store";
  EXPECT_TRUE(add(0));
  path = folder / "new";
  EXPECT_FALSE(add(0));
  EXPECT_THAT(warnings.back(), HasSubstr("directory"));
}

}  // namespace
}  // namespace gemmet::detail
