// graph, calibrate, doctor, overhead and fxt, as a user runs them.
#include <filesystem>

#include "drivers/tune/samples.hpp"
#include "runtime/io/grid/input.hpp"
#include "tests/drivers/tune/lab.hpp"

namespace ewald::tune {
namespace {

namespace fs = std::filesystem;
using testing::read_text;

std::size_t occurrences(const std::string& text, const std::string& word) {
  std::size_t count = 0;
  for (std::size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

using Graph = Lab;
using Models = Lab;

TEST_F(Graph, HasEveryTaskAndDependencyOfACommand) {
  const std::string dot = succeed({"graph", "--", "ewald-simulate", write_shot(), "--grain", "8"});
  EXPECT_THAT(dot, ::testing::StartsWith("digraph"));
  EXPECT_EQ(occurrences(dot, "diffraction.pixels"), 4U);
  EXPECT_EQ(occurrences(dot, " -> t4 [label=\"leaf_sums"), 4U);
  EXPECT_EQ(occurrences(dot, " -> "), 4U);
  EXPECT_EQ(occurrences(dot, "penwidth"), 2U);

  const Words two{"--", "ewald-simulate", at("shot.toml"), write_shot("second.toml")};
  EXPECT_GE(occurrences(succeed(Words{"graph"} + two), "subgraph"), 2U);
  EXPECT_EQ(occurrences(succeed(Words{"graph", "--items", "1"} + two), "subgraph"), 1U);
}

TEST_F(Graph, OfThePipelineHasBothJoinsOnItsCriticalPath) {
  const std::string dot =
      succeed({"graph", "--", "ewald-pipeline", testing::source_path("docs/examples/experiment.toml"), "--frames", "4",
               "--cpus", "2", "-q"});
  for (const std::string join : {"join before a stream", "join after a stream"}) {
    ASSERT_EQ(occurrences(dot, join), 1U) << join;
    const std::size_t start = dot.find(join);
    EXPECT_THAT(dot.substr(start, dot.find("];", start) - start), HasSubstr("penwidth"));
  }
}

TEST_F(Graph, KeepsNamesAsTextInGraphviz) {
  if (testing::run_program({"dot", "-V"}).status != 0) GTEST_SKIP() << "Graphviz is not installed";
  cli::Report report{"program", "lws", {.cpu = 1}, 2, {{1}}};
  report.runs[0].statistics.trace = {task("cpu 0", 1)};
  report.runs[0].statistics.trace[0].name = "a\"]; b -> c [\\N &lt;";
  succeed({"graph", write_recording(report), "-o", at("graph.dot")});
  const testing::Outcome drawn = testing::run_program({"dot", "-Tsvg", at("graph.dot")});
  EXPECT_EQ(occurrences(drawn.out, "class=\"node\""), 1U) << drawn.err;
  EXPECT_THAT(drawn.out, HasSubstr(">a&quot;]; b &#45;&gt; c [\\N &amp;lt;<"));
}

TEST_F(Graph, ReadsACompressedTraceAndRefusesADamagedOne) {
  cli::Report report{"program", "lws", {.cpu = 1}, 2, {{1}}};
  report.runs[0].statistics.trace = {task("cpu 0", 1, {uses(1, Access::write)})};
  const std::string text = read_text(write_recording(report));
  ASSERT_EQ(testing::run_program({"gzip", at("recording.json")}).status, 0);
  EXPECT_THAT(succeed({"graph", at("recording.json.gz")}), HasSubstr("1.00 s on cpu 0"));

  const auto with = [&](const std::string& from, const std::string& to) -> Words {
    return {"graph", folder_.write("bad.json", std::string(text).replace(text.find(from), from.size(), to))};
  };
  expect_refusal({"graph", folder_.write("cut.json", text.substr(0, text.size() / 2))}, "cut.json: this is no whole");
  expect_refusal({"graph", folder_.write("stats.json", R"({"version": 1, "seconds": 1})")}, "no trace");
  expect_refusal({"graph", folder_.write("deep.json", std::string(100000, '['))}, "no trace");
  expect_refusal(with("\"version\":1", "\"version\":2"), "version 1");
  expect_refusal(with("\"dur\":1", "\"dur\":-1"), "event 4: dur");
  expect_refusal(with("\"write\"", "\"paint\""), "access must be");
  expect_refusal(with("\"buffers\"", "\"puffers\""), "'buffers' not found");
  expect_refusal({"graph", at("missing.json")}, "missing.json");
  expect_refusal({"graph"}, "either");
  expect_refusal({"graph", at("bad.json"), "-o", at("bad.json")}, "named twice");
}

TEST_F(Models, AreFilledFoundDamagedAndReset) {
  EXPECT_THAT(succeed({"doctor"}), HasSubstr("No models are stored"));
  EXPECT_THAT(succeed({"calibrate", "--", "ewald-simulate", write_shot()}), HasSubstr("diffraction.pixels"));
  const std::string healthy = succeed({"doctor"});
  EXPECT_THAT(healthy, HasSubstr("codelets calibrated"));
  EXPECT_THAT(healthy, Not(HasSubstr("No models are stored")));
  for (const char* const part : {"Topology", "Workers", "Memories", "Links", "SIMD target"}) {
    EXPECT_THAT(healthy, HasSubstr(part));
  }

  for (const fs::directory_entry& entry : fs::directory_iterator(at("cache/models"))) {
    if (entry.path().extension() == ".models") fs::resize_file(entry, entry.file_size() - 4);
  }
  EXPECT_THAT(succeed({"doctor"}),
              HasSubstr("is not used: it is cut short.\n  Fix: run 'ewald-tune calibrate --reset'"));
  succeed({"calibrate", "--reset"});
  EXPECT_THAT(succeed({"doctor"}), HasSubstr("No models are stored"));
  expect_refusal({"calibrate", "--", "ewald-simulate", at("missing.toml")}, "missing.toml");
}

TEST_F(Models, AreFilledForEverySystemFromSamples) {
  const std::string said = succeed({"calibrate", "--repeat", "1"});
  for (const char* const codelet : {"diffraction.pixels", "grid.collocate", "grid.integrate", "bragg.find_spots",
                                    "bragg.index", "bragg.integrate"}) {
    EXPECT_THAT(said, HasSubstr(codelet));
  }
}

TEST(Samples, HaveABasisAsSparseAsARealOne) {
  const Scratch folder;
  const grid::BasisSet basis = grid::read_input(write_samples(folder, 1).at(1).at(2), false).data.basis_sets.at(0);
  const auto weights = std::ranges::count_if(basis.sphi, [](double weight) { return weight != 0; });
  EXPECT_GE(weights, basis.nsgf * basis.maxpgf);
  EXPECT_LE(weights, 2 * basis.nsgf * basis.maxpgf);
}

TEST_F(Lab, DoctorShowsLinksAndSaysWhyTheEngineCannotStart) {
  const std::string two_nodes = succeed({"doctor", "--node", at("node.json")},
                                        {"HWLOC_SYNTHETIC=numa:2 core:1 pu:1", "STARPU_USE_NUMA=1", "STARPU_NCPU=2"});
  EXPECT_THAT(two_nodes, HasSubstr("host 0 to host 1: "));
  EXPECT_THAT(read_text(at("node.json")), HasSubstr("\"gpus\": 0,"));
  const testing::Outcome broken = tune({"doctor"}, {"STARPU_SCHED=fastest"});
  EXPECT_EQ(broken.status, 1);
  EXPECT_THAT(broken.out, HasSubstr("STARPU_SCHED=fastest"));
  EXPECT_THAT(broken.out, HasSubstr("unknown scheduling policy"));
}

TEST_F(Lab, OverheadCutsTheWorkUntilTheThroughputFalls) {
  EXPECT_THAT(succeed({"overhead", "--cpus", "1", "--csv", at("points.csv")}),
              HasSubstr("lws, 1 CPU: the shortest task"));
  const std::vector<Row> rows = rows_of("points.csv");
  ASSERT_GT(rows.size(), 2U);
  EXPECT_NEAR(number(rows[0], "task_seconds") / number(rows[1], "task_seconds"), 2, 0.01);
  EXPECT_LT(number(rows.back(), "throughput_share"), 0.5);
  expect_refusal({"overhead", "--cpus", "0"}, "no worker");
  expect_refusal({"overhead", "--sched", "fastest"}, "unknown scheduling policy");
}

TEST_F(Lab, FxtGivesATraceThatStarPuConverts) {
  if (succeed({"doctor"}).find("starpu_fxt_tool") == std::string::npos) GTEST_SKIP() << "this StarPU has no FxT";
  succeed({"fxt", "-o", at("with space"), "--", "ewald-simulate", write_shot(), "--grain", "8", "--cpus", "2"});
  EXPECT_EQ(occurrences(read_text(at("with space/tasks.rec")), "Name: diffraction.pixels"), 4U);
  const std::string paje = read_text(at("with space/paje.trace"));
  EXPECT_THAT(paje, HasSubstr("%EventDef"));
  EXPECT_THAT(paje, HasSubstr("diffraction.pixels"));
  expect_refusal({"fxt", "-o", at("none"), "--", "true"}, "no FxT trace");
}

// StarVZ reads the folder through these two programs, and joins what they give by the tasks' numbers.
TEST_F(Lab, FxtGivesWhatStarVzConverts) {
  if (succeed({"doctor"}).find("starpu_fxt_tool") == std::string::npos) GTEST_SKIP() << "this StarPU has no FxT";
  if (testing::run_program({"sh", "-c", "command -v pj_dump && command -v rec2csv"}).status != 0)
    GTEST_SKIP() << "pj_dump or rec2csv is missing";
  succeed({"fxt", "-o", at("fxt"), "--", "ewald-pipeline", testing::source_path("docs/examples/experiment.toml"),
           "--frames", "8", "-o", at("run")});
  const testing::Outcome outcome =
      testing::run_program({"python3", testing::source_path("tests/drivers/tune/check_fxt.py"), at("fxt")});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

}  // namespace
}  // namespace ewald::tune
