// The calls that CP2K makes, on the shared library itself. It holds the process's only engine.
#include "drivers/cp2k/interface.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <map>
#include <thread>

#include "runtime/engine/session/environment.hpp"
#include "runtime/io/hdf5.hpp"
#include "tests/codelets/grid/reference.hpp"
#include "tests/support/files.hpp"

namespace {
std::map<int, int> counted_by_kernel;
std::string version = "CP2K version 2025.1 (Development Version)";
bool validates = false;

struct Config {
  int backend;
  bool validates, applies_cutoff;
};
}  // namespace

extern "C" __attribute__((visibility("default"))) void cp2k_get_version(char* text, int size) {
  version.copy(text, size);
}
extern "C" __attribute__((visibility("default"))) Config grid_library_get_config() { return {10, validates, true}; }

/// As in CP2K, where the library looks it up.
extern "C" __attribute__((visibility("default"))) void grid_library_counter_add(int degree, int backend, int kernel,
                                                                                int count) {
  EXPECT_THAT(backend, ::testing::AnyOf(12, 14));
  EXPECT_TRUE(degree >= 0 && degree < 20);
  counted_by_kernel[kernel] += count;
}

namespace ewald::grid {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using Values = std::vector<double>;

std::vector<int> from_one(std::vector<int> indices) {
  for (int& index : indices) ++index;
  return indices;
}

template <class T>
const T* or_null(const std::vector<T>& values) {
  return values.empty() ? nullptr : values.data();
}

/// New memory for each call, with spare capacity, only 16-byte alignment, and a device pointer that leads nowhere.
class Buffer {
 public:
  explicit Buffer(const Values& content) : memory_(content.size() + 9, NAN), size_(content.size()) {
    std::ranges::copy(content, memory_.begin() + 2);
    raw = {content.empty() ? 0 : 8 * (content.size() + 7), memory_.data() + 2, reinterpret_cast<double*>(64)};
  }
  Values values() const { return {raw.host, raw.host + size_}; }
  Values spare() const { return {raw.host + size_, raw.host + raw.bytes / 8}; }

  offload_buffer raw{};

 private:
  Values memory_;
  std::size_t size_;
};

/// One task list as CP2K holds it.
class Host {
 public:
  explicit Host(const Sample& sample) { create(sample); }
  ~Host() {
    grid_free_task_list(list);
    for (void* const basis : bases) grid_free_basis_set(basis);
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  void create(const Sample& s) {
    sample = s;
    for (void* const basis : std::exchange(bases, {})) grid_free_basis_set(basis);
    for (const BasisSet& b : s.basis_sets) {
      grid_create_basis_set(static_cast<int>(b.lmax.size()), b.nsgf, b.maxco, b.maxpgf, or_null(b.lmin),
                            or_null(b.lmax), or_null(b.npgf), or_null(b.nsgf_set), or_null(from_one(b.first_sgf)),
                            or_null(b.sphi), or_null(b.zet), &bases.emplace_back());
    }
    std::vector<int> global, shift, border;
    Values dh, dh_inv;
    local.clear();
    for (const Level& level : s.levels) {
      for (int i = 0; i < 3; ++i) {
        global.push_back(level.npts_global[i]);
        local.push_back(level.npts_local[i]);
        shift.push_back(level.shift_local[i]);
        border.push_back(level.border_width[i]);
        dh.insert(dh.end(), level.dh[i].begin(), level.dh[i].end());
        dh_inv.insert(dh_inv.end(), level.dh_inv[i].begin(), level.dh_inv[i].end());
      }
    }
    grid_create_task_list(s.orthorhombic, static_cast<int>(s.level.size()), levels(), atoms(),
                          static_cast<int>(bases.size()), static_cast<int>(s.block_offsets.size()),
                          s.level.empty() ? nullptr : s.block_offsets.data(), s.positions.data(),
                          from_one(s.kinds).data(), bases.data(), or_null(from_one(s.level)),
                          or_null(from_one(s.iatom)), or_null(from_one(s.jatom)), or_null(from_one(s.iset)),
                          or_null(from_one(s.jset)), or_null(from_one(s.ipgf)), or_null(from_one(s.jpgf)),
                          or_null(s.border_mask), or_null(from_one(s.block)), or_null(s.radius), or_null(s.rab),
                          global.data(), local.data(), shift.data(), border.data(), dh.data(), dh_inv.data(), &list);
  }

  Values collocate(int function) const {
    const Buffer pab(sample.pab);
    std::vector<Buffer> grids(sample.potentials.begin(), sample.potentials.end());
    grid_collocate_task_list(list, function, levels(), local.data(), &pab.raw, pointers(grids).data());
    Grids results;
    for (const Buffer& grid : grids) results.push_back(grid.values());
    return joined(results);
  }

  reference::Integrals integrate(bool tau, bool derivatives) const {
    const Buffer pab(sample.pab);
    Buffer hab(sample.pab);
    std::vector<Buffer> potentials(sample.potentials.begin(), sample.potentials.end());
    reference::Integrals result{{}, Values(sample.positions.size(), NAN), Values(9, NAN)};
    const auto* const stale = reinterpret_cast<const offload_buffer*>(64);
    grid_integrate_task_list(list, tau, atoms(), levels(), local.data(), derivatives ? &pab.raw : stale,
                             pointers(potentials).data(), &hab.raw, derivatives ? result.forces.data() : nullptr,
                             derivatives ? result.virial.data() : nullptr);
    EXPECT_THAT(hab.spare(), Each(0.0));
    result.hab = hab.values();
    return result;
  }

  void expect_reference() const {
    EXPECT_TRUE(is_close(collocate(502), joined(reference::collocate(sample, "DABpADB_Y"))));
    EXPECT_TRUE(is_close(integrate(false, false).hab, reference::integrate(sample, false).hab));
    const reference::Integrals result = integrate(true, true);
    const reference::Integrals expected = reference::integrate(sample, true);
    EXPECT_TRUE(is_close(result.hab, expected.hab));
    EXPECT_TRUE(is_close(result.forces, expected.forces));
    EXPECT_TRUE(is_close(result.virial, expected.virial));
  }

  Sample sample;
  std::vector<void*> bases;
  std::vector<int> local;
  void* list = nullptr;

 private:
  int levels() const { return static_cast<int>(sample.levels.size()); }
  int atoms() const { return static_cast<int>(sample.kinds.size()); }
  static std::vector<offload_buffer*> pointers(std::vector<Buffer>& buffers) {
    std::vector<offload_buffer*> raw(buffers.size());
    std::ranges::transform(buffers, raw.begin(), [](Buffer& buffer) { return &buffer.raw; });
    return raw;
  }
};

TEST(Cp2kInterface, KeepsTwoListsAliveWhileOneGrowsAndThenEmpties) {
  Host first(make_sample({.seed = 31, .tasks = 10, .lmax = 1}));
  const Host second(make_sample({.seed = 32, .cell = Cell::skewed, .tasks = 20}));
  first.expect_reference();
  second.expect_reference();

  const void* const handle = first.list;
  first.create(make_sample({.seed = 33, .tasks = 60, .distributed = true}));
  EXPECT_EQ(first.list, handle);
  first.expect_reference();

  Sample empty = make_sample({.tasks = 0});
  empty.pab.clear();
  first.create(empty);
  EXPECT_THAT(first.collocate(100), Each(0.0));
  const reference::Integrals nothing = first.integrate(false, true);
  EXPECT_THAT(joined({nothing.forces, nothing.virial}), Each(0.0));
  second.expect_reference();
  grid_free_task_list(nullptr);
  grid_free_basis_set(nullptr);
}

TEST(Cp2kInterface, AddsToCp2ksCounters) {
  Sample sample = make_sample({.tasks = 5});
  sample.border_mask = {0, 0, 0, 1, 2};
  const Host host(sample);
  counted_by_kernel.clear();
  host.collocate(100);
  host.collocate(200);
  host.integrate(false, false);
  EXPECT_EQ(counted_by_kernel, (std::map<int, int>{{0, 6}, {1, 3}, {2, 4}, {3, 2}}));
}

TEST(Cp2kInterface, LeavesTheCoresAloneBetweenCalls) {
  const Host host(make_sample({}));
  host.collocate(100);
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  EXPECT_LT(static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC, 0.02);  // One spinning worker would take 0.3.
}

/// Each case runs in a new process, on one core so that it starts at once.
class Cp2kProcess : public ::testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  static Sample start() {
    setenv("EWALD_CP2K_GPUS", "0", 1);
    setenv("EWALD_CP2K_CPUS", "1", 1);
    return make_sample({.tasks = 8, .lmax = 1});
  }
  static void with_host(void (*action)(Host&)) {
    Host host(start());
    action(host);
  }
};

TEST_F(Cp2kProcess, AbortsWithAMessageOnAForeignOrFreedHandle) {
  int foreign = 0;
  EXPECT_DEATH(grid_free_task_list(&foreign), "grid_free_task_list: the task list 0x.* was not made by Ewald");
  EXPECT_DEATH(with_host([](Host& host) { grid_free_task_list(host.bases[0]); }), "was not made by Ewald");
  const auto use_freed = [](Host& host) {
    grid_free_task_list(host.list);
    const Host newer(host.sample);
    host.collocate(100);
  };
  EXPECT_DEATH(with_host(use_freed), "grid_collocate_task_list: the task list 0x.* has been freed");
}

TEST_F(Cp2kProcess, AbortsWithAMessageOnCallsThatDoNotFit) {
  const auto other_size = [](Host& host) {
    ++host.local[4];
    host.collocate(100);
  };
  const auto short_grid = [](Host& host) {
    host.sample.potentials[0].resize(3);
    host.collocate(100);
  };
  const auto wide_task = [](Host& host) {
    host.sample.levels[0].npts_local[2] = 3;
    host.create(Sample(host.sample));
  };
  EXPECT_DEATH(with_host(other_size), "npts_local of level 2 is not");
  EXPECT_DEATH(with_host(short_grid), "grid 0 has 10 values");
  EXPECT_DEATH(with_host(wide_task), "grid_create_task_list: task 0 does not fit level 0");
}

TEST_F(Cp2kProcess, RefusesAReleaseWithAnotherInterfaceUnlessToldOtherwise) {
  const auto run_as = [](const char* release, const char* any) {
    version = release;
    setenv("EWALD_CP2K_ANY_RELEASE", any, 1);
    with_host([](Host& host) { host.collocate(100); });
    std::exit(0);
  };
  EXPECT_DEATH(run_as("CP2K version 2023.1", "0"), "grid_create_basis_set: this is CP2K 2023.1, but");
  EXPECT_DEATH(run_as("CP2K version 2027.1", "0"), "EWALD_CP2K_ANY_RELEASE");
  EXPECT_EXIT(run_as("CP2K version 2027.1", "1"), ::testing::ExitedWithCode(0),
              "Ewald .* does the grid work of CP2K 2027.1, on 1 CPU and 0 GPU workers");
}

TEST_F(Cp2kProcess, ValidatesAgainstTheFunctionsThatItReplaced) {
  const auto validate = [](double density) {
    validates = true;
    Sample sample = start();
    std::ranges::fill(sample.pab, density);
    Host(sample).collocate(100);
    std::exit(0);
  };
  EXPECT_DEATH(validate(0), "VALIDATE needs CP2K's own grid functions");
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer's library must be the first";
#endif
  detail::ScopedEnvironment environment;
  environment.set("LD_PRELOAD", testing::build_path("lib/libewald_cp2k.so").string() + ':' +
                                    testing::build_path("lib/libewald_cp2k_stand_in.so").string());
  EXPECT_EXIT(validate(0), ::testing::ExitedWithCode(0), "all 1 calls agree with CP2K's own code");
  EXPECT_DEATH(validate(1), "VALIDATE: element [0-9]+ of grid [0-9] is .*, but CP2K's own code gives 0");
}

TEST_F(Cp2kProcess, LeavesNoProofOfARunWithoutWork) {
  std::optional<testing::TemporaryFolder> own;
  if (std::getenv("TEST_FOLDER") == nullptr) setenv("TEST_FOLDER", own.emplace().path().c_str(), 1);
  const std::filesystem::path folder = std::getenv("TEST_FOLDER");
  const auto run = [&](void (*action)(Host&)) {
    setenv("EWALD_CP2K_PROOF", folder.c_str(), 1);
    with_host(action);
    std::exit(0);
  };
  EXPECT_EXIT(run([](Host& /*host*/) {}), ::testing::ExitedWithCode(0), "Ewald got no grid work");
  EXPECT_TRUE(is_empty(folder));
  EXPECT_EXIT(run([](Host& host) { host.collocate(100); }), ::testing::ExitedWithCode(0), "does the grid work");
  EXPECT_FALSE(is_empty(folder));
  unsetenv("TEST_FOLDER");
}

TEST_F(Cp2kProcess, DumpsCallsThatTheDriverRepeatsAndReportsAtExit) {
  // The new process runs this test from its start, and must write into its parent's folder.
  std::optional<testing::TemporaryFolder> own;
  if (std::getenv("TEST_FOLDER") == nullptr) setenv("TEST_FOLDER", own.emplace().path().c_str(), 1);
  const std::filesystem::path folder = std::getenv("TEST_FOLDER");
  const auto run = [&] {
    setenv("EWALD_CP2K_DUMP", (folder / "calls").c_str(), 1);
    setenv("EWALD_CP2K_DUMP_CALLS", "2", 1);
    setenv("EWALD_CP2K_STATS", (folder / "stats.json").c_str(), 1);
    with_host([](Host& host) {
      host.collocate(200);
      host.integrate(false, true);
      host.collocate(100);
    });
    std::exit(0);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "");
  unsetenv("TEST_FOLDER");
  EXPECT_THAT(testing::read_text(folder / "stats.json"), HasSubstr("\"collocate_calls\": 2"));
  EXPECT_TRUE(exists(folder / "calls/rank0-0001-collocate.dump"));
  EXPECT_FALSE(exists(folder / "calls/rank0-0003-collocate.dump"));
  testing::run_driver({"ewald-grid", "convert", folder / "calls/rank0-0002-integrate.dump", "-o", folder / "in.h5"});
  testing::run_driver(
      {"ewald-grid", "integrate", "--forces", folder / "in.h5", "-o", folder / "out.h5", "--gpus", "0", "--cpus", "1"});
  const Values expected = reference::integrate(make_sample({.tasks = 8, .lmax = 1}), false).forces;
  EXPECT_TRUE(is_close(hdf5::Reader(folder / "out.h5").read<double>("forces"), expected));
}

}  // namespace
}  // namespace ewald::grid
