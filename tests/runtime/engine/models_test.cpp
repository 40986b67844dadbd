#include <gmock/gmock.h>

#include <fstream>
#include <thread>

#include "runtime/engine/item.hpp"
#include "runtime/engine/session/environment.hpp"
#include "runtime/engine/session/topology.hpp"
#include "runtime/engine/stored_models.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// Takes at least ten times its estimate.
struct Sleep {
  static constexpr char name[] = "probe.sleep";
  struct Params {};
  static Cost cost(const Params& /*unused*/) { return {1e-4, 0}; }
  static void cpu(const Params& /*unused*/) { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }
};

class StoredModelsTest : public ::testing::Test {
 protected:
  StoredModelsTest() { environment_.set("EWALD_CACHE", cache_.path()); }
  ~StoredModelsTest() override { stop_engine(); }

  static Statistics run(const char* calibrate) {
    detail::ScopedEnvironment environment;
    environment.set("STARPU_CALIBRATE", calibrate);
    Engine& engine = fresh_engine({.cpus = 1, .gpus = 0, .trace = true});
    for (int i = 0; i < 25; ++i) {
      Item item(engine);
      item.submit<Sleep>({});
      item.finish().get();
    }
    return engine.take_statistics();
  }

  static double first_prediction(const Statistics& run) { return run.trace.at(0).submission.predicted_cpu; }

 private:
  TemporaryFolder cache_;
  detail::ScopedEnvironment environment_;
};

TEST_F(StoredModelsTest, AreFilledOnRequestUsedAndReset) {
  EXPECT_LT(first_prediction(run("0")), 2e-4);
  EXPECT_THAT(inspect_models(), IsEmpty());
  run("1");
  ASSERT_EQ(inspect_models().size(), 1);
  EXPECT_GT(inspect_models()[0].factors.at(Sleep::name), 8);
  EXPECT_GT(first_prediction(run("0")), 8e-4);
  EXPECT_LT(first_prediction(run("2")), 2e-4);
  stop_engine();
  reset_models();
  EXPECT_THAT(inspect_models(), IsEmpty());
}

TEST_F(StoredModelsTest, ThatTheTasksContradictAreNoticed) {
  store_models(detail::processor_name(), {{Sleep::name, 0.2}});
  EXPECT_THAT(run("0").warnings, ElementsAre(AllOf(HasSubstr(Sleep::name), HasSubstr("ewald-tune calibrate"))));
}

TEST_F(StoredModelsTest, ThatAreStaleOrDamagedAreNamedAndNotUsed) {
  store_models(detail::processor_name(), {{Sleep::name, 50}});
  const std::filesystem::path file = inspect_models()[0].file;
  const std::string whole = read_text(file);
  const auto with = [&](const std::string& from, const char* to) {
    return std::string(whole).replace(whole.find(from), from.size(), to);
  };
  for (const auto& [text, problem] : {std::pair{with("release ", "release 9"), "another release"},
                                      {with("\n50 ", "\nnan "), "line 4 has a factor"},
                                      {with("\n50 ", "\n1e30 "), "line 4 has a factor"},
                                      {with("\n50 ", "\n?? "), "line 4 is damaged"},
                                      {with("\nend\n", "\n"), "cut short"},
                                      {"", "header is damaged"}}) {
    std::ofstream(file) << text;
    const Statistics statistics = run("0");
    EXPECT_LT(first_prediction(statistics), 2e-4);
    EXPECT_THAT(statistics.warnings, ElementsAre(AllOf(HasSubstr(file), HasSubstr(problem))));
  }
  run("1");
  EXPECT_EQ(inspect_models()[0].problem, "");
}

}  // namespace
}  // namespace ewald::testing
