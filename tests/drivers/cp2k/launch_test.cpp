// How the library is set up, and a real CP2K with it.
#include <gmock/gmock.h>

#include <cstdlib>
#include <map>
#include <sstream>

#include "codelets/core/error.hpp"
#include "drivers/cp2k/settings.hpp"
#include "runtime/engine/session/environment.hpp"
#include "tests/support/files.hpp"

namespace ewald::cp2k {
namespace {

using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pointwise;
using testing::run_program;
using Values = std::vector<double>;

Settings settings_with(const Machine& machine, const std::map<std::string, std::string>& variables) {
  detail::ScopedEnvironment environment;
  for (const char* const name : {"STARPU_NCPU", "STARPU_NCUDA"}) environment.set(name, {});
  for (const auto& [name, value] : variables) environment.set(name, value);
  return read_settings(machine);
}

TEST(Cp2kSettings, KeepToTheHostsThreadsAndToTheRanksShareOfTheNode) {
  EXPECT_EQ(settings_with({3, {16}, 0}, {}).engine.cpus, 3);
  EXPECT_EQ(settings_with({3, {16}, 1}, {}).engine.cpus, 2);
  EXPECT_EQ(settings_with({16, {16}, 0}, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}}).engine.cpus, 4);
  EXPECT_EQ(settings_with({4, {4, true}, 0}, {{"MPI_LOCALNRANKS", "4"}}).engine.cpus, 4);
  EXPECT_EQ(settings_with({{}, {2}, 0}, {{"SLURM_STEP_TASKS_PER_NODE", "8(x2)"}}).engine.cpus, 1);
  EXPECT_EQ(settings_with({3, {16}, 0}, {{"EWALD_CP2K_CPUS", " 7"}, {"STARPU_NCPU", "5"}}).engine.cpus, 7);
}

TEST(Cp2kSettings, DealTheNodesGpusOutToItsRanks) {
  const auto of_rank = [](const char* rank, const char* ranks) {
    return settings_with({1, {16}, 4}, {{"OMPI_COMM_WORLD_LOCAL_RANK", rank}, {"OMPI_COMM_WORLD_LOCAL_SIZE", ranks}});
  };
  EXPECT_EQ(of_rank("0", "1").engine.gpus, 4);
  EXPECT_EQ(of_rank("1", "2").devices, "2 3");
  EXPECT_EQ(of_rank("5", "8").devices, "1");
  EXPECT_EQ(of_rank("5", "8").engine.gpus, 1);
}

TEST(Cp2kSettings, GiveEachRankItsOwnFilesAndNameABadVariable) {
  const Settings settings = settings_with({}, {{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}, {"EWALD_CP2K_TRACE", "a/t.json"}});
  EXPECT_EQ(settings.trace, "a/t.rank3.json");
  EXPECT_TRUE(settings.engine.trace);
  EXPECT_EQ(settings_with({}, {{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}, {"EWALD_CP2K_STATS", "/dev/stdout"}}).stats,
            "/dev/stdout");
  for (const char* const name : {"EWALD_CP2K_CPUS", "EWALD_CP2K_GRAIN", "EWALD_CP2K_REPRODUCIBLE"}) {
    const std::map<std::string, std::string> variables{{name, "two"}};
    EXPECT_THAT([&] { settings_with({}, variables); }, ::testing::ThrowsMessage<InputError>(HasSubstr(name)));
  }
}

TEST(Cp2kLibrary, ExportsSixFunctionsAndNeedsNeitherMpiNorHdf5) {
  const std::string library = testing::build_path("lib/libewald_cp2k.so");
  const std::string symbols = run_program({"nm", "-D", "--defined-only", library}).out;
  EXPECT_EQ(std::ranges::count(symbols, '\n'), 6) << symbols;
  const std::string needs = run_program({"ldd", library}).out;
  EXPECT_THAT(needs, HasSubstr("starpu"));
  for (const char* const other : {"libmpi", "libhdf5", "libcufft"}) EXPECT_THAT(needs, Not(HasSubstr(other)));
}

TEST(Cp2kScript, FailsIfTheProgramNeverCallsEwald) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "a library built with AddressSanitizer cannot be preloaded into a plain program";
#endif
  const testing::Outcome outcome =
      run_program({testing::source_path("scripts/cp2k"), "--executable", "true", "-i", "in.inp"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("the preload had no effect"));
}

Values numbers_in(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return c == '[' || c == ']' || c == ',' || c == ':' || c == '}'; }, ' ');
  Values numbers;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    char* end = nullptr;
    if (const double number = std::strtod(word.c_str(), &end); *end == '\0') numbers.push_back(number);
  }
  return numbers;
}

/// The numbers under one key of a JSON object that holds only numbers there.
Values json_numbers(const std::string& json, const std::string& key) {
  const std::size_t at = json.find('"' + key + '"');
  if (at == std::string::npos) return {};
  const std::size_t first = at + key.size() + 2;
  return numbers_in(json.substr(first, json.find('"', first) - first));
}

struct Cp2kResults {
  explicit Cp2kResults(const std::string& output) {
    std::istringstream lines(output);
    bool in_forces = false;
    bool in_stress = false;
    for (std::string line; std::getline(lines, line);) {
      const Values numbers = numbers_in(line);
      if (line.starts_with(" ENERGY| Total FORCE_EVAL")) energies.push_back(numbers.back());
      if (line.find("SCF run converged") != std::string::npos) steps.push_back(numbers.back());
      if (line.starts_with(" ATOMIC FORCES")) forces.clear();
      in_forces = line.starts_with(" ATOMIC FORCES") || (in_forces && !line.starts_with(" SUM OF"));
      in_stress = line.starts_with(" STRESS| Analytical") || (in_stress && stress.size() < 9);
      if (in_forces && numbers.size() == 5) forces.insert(forces.end(), numbers.begin() + 2, numbers.end());
      if (in_stress && numbers.size() == 3) stress.insert(stress.end(), numbers.begin(), numbers.end());
    }
  }
  Values energies, steps, forces, stress;
};

testing::Outcome run_cp2k(const std::filesystem::path& deck, const std::vector<std::string>& options) {
  const testing::TemporaryFolder folder;
  std::vector<std::string> command{"env", "-C", folder.path(), "OMP_NUM_THREADS=1",
                                   testing::source_path("scripts/cp2k")};
  command.insert(command.end(), options.begin(), options.end());
  command.insert(command.end(), {"-i", std::filesystem::absolute(deck)});
  return run_program(command);
}

#define SKIP_WITHOUT_CP2K()                                                                            \
  EWALD_SKIP_UNLESS_FULL();                                                                            \
  if (const auto made = run_program({testing::source_path("scripts/install-cp2k")}); made.status != 0) \
  GTEST_SKIP() << made.err

class Cp2kDeck : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, Cp2kDeck,
                         ::testing::Values("water_pbe", "water_tpss", "silicon_triclinic", "water_md",
                                           "water_distributed"),
                         [](const auto& test) { return test.param; });

TEST_P(Cp2kDeck, GivesStockCp2ksEnergiesForcesAndStress) {
  EWALD_SKIP_WITHOUT("grid/decks");
  SKIP_WITHOUT_CP2K();
  const std::string json = testing::read_text(testing::shared_path("grid/decks/" + GetParam() + ".json"));
  const auto ranks = static_cast<int>(json_numbers(json, "ranks").at(0));
  const testing::Outcome outcome =
      run_cp2k(testing::shared_path("grid/decks/" + GetParam() + ".inp"), {"--ranks", std::to_string(ranks)});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Cp2kResults printed(outcome.out);
  EXPECT_THAT(printed.energies, Pointwise(DoubleNear(1e-10), json_numbers(json, "energy_hartree")));
  EXPECT_THAT(printed.forces, Pointwise(DoubleNear(1e-9), json_numbers(json, "forces_hartree_per_bohr")));
  EXPECT_THAT(printed.stress, Pointwise(DoubleNear(1e-6), json_numbers(json, "stress_gpa")));
  EXPECT_EQ(printed.steps, json_numbers(json, "scf_steps"));
  for (int rank = 0; rank < ranks; ++rank) {
    const std::size_t line = outcome.err.find("Ewald, rank " + std::to_string(rank));
    ASSERT_NE(line, std::string::npos) << outcome.err;
    EXPECT_GE(numbers_in(outcome.err.substr(line)).at(1), printed.steps.at(0)) << "a collocation for each step";
  }
}

TEST(Cp2kExample, GivesTheSameResultsAndCountsWithAndWithoutEwald) {
  SKIP_WITHOUT_CP2K();
  const std::filesystem::path deck = testing::source_path("docs/examples/hydrogen_fluoride.inp");
  const testing::Outcome stock = run_cp2k(deck, {"--stock"});
  const testing::Outcome ewald = run_cp2k(deck, {});
  ASSERT_EQ(stock.status + ewald.status, 0) << stock.err << ewald.err;
  ASSERT_EQ(Cp2kResults(stock.out).forces.size(), 6);
  EXPECT_THAT(Cp2kResults(ewald.out).energies, Pointwise(DoubleNear(1e-10), Cp2kResults(stock.out).energies));
  EXPECT_THAT(Cp2kResults(ewald.out).forces, Pointwise(DoubleNear(1e-9), Cp2kResults(stock.out).forces));
  const auto table = [](const std::string& output) {
    const std::size_t first = output.find("LP    KERNEL");
    return output.substr(first, output.find("---", first) - first);
  };
  EXPECT_EQ(table(ewald.out), table(stock.out));
  EXPECT_THAT(ewald.err, ::testing::AllOf(HasSubstr("does the grid work of CP2K 2024.2"), Not(HasSubstr("agree"))));
}

TEST(Cp2kExample, IsValidatedIfTheDeckAsks) {
  SKIP_WITHOUT_CP2K();
  const testing::TemporaryFolder folder;
  std::string deck = testing::read_text(testing::source_path("docs/examples/hydrogen_fluoride.inp"));
  deck.insert(deck.find("&END GLOBAL"), "&GRID\nVALIDATE\n&END GRID\n");
  const testing::Outcome outcome = run_cp2k(folder.write("validate.inp", deck), {});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("calls agree with CP2K's own code"));
}

}  // namespace
}  // namespace ewald::cp2k
