// Tables for ewald-merge, and HDF5 masters, as they really come.
#include <fmt/core.h>

#include <fstream>

#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/drivers/bragg/programs.hpp"

namespace ewald::testing {
namespace {

using ::testing::HasSubstr;

const Words integrate{"ewald-integrate"}, merge{"ewald-merge"};

TEST_F(BraggDrivers, DivideByTheFluxAndRejectOutliers) {
  const Words cubic{"--cell", "9,9,9,90,90,90", "--space-group", "P432", "--no-scale"};
  const std::string file = folder_.write(
      "o.csv", "Frame;h;k;l;Intensity;sigma;background\n2;0;1;0;30;3;3\n1;1;0;0;10;1;1\n1;1;1;0;nan;nan;nan\n");
  succeed(merge + cubic + Words{file, "--csv", at("m.csv"), "--scales", at("s.csv")});
  EXPECT_EQ(column(at("s.csv"), "flux"), (std::vector{0.5, 1.5}));
  EXPECT_THAT(column(at("m.csv"), "intensity"), ::testing::ElementsAre(::testing::DoubleNear(20, 1e-5)));

  const std::string wild =
      folder_.write("w.csv", "frame,h,k,l,intensity,sigma\n1,1,0,0,10,1\n2,1,0,0,12,1\n3,0,0,1,11,1\n4,0,0,-1,43,1\n");
  succeed(merge + cubic + Words{wild, "--csv", at("m.csv")});
  EXPECT_EQ(column(at("m.csv"), "intensity"), std::vector{11.0});
  succeed(merge + cubic + Words{wild, "--csv", at("m.csv"), "--no-reject"});
  EXPECT_EQ(column(at("m.csv"), "intensity"), std::vector{19.0});

  expect_refusal(merge + Words{wild}, {"--cell"});
  expect_refusal(
      merge + cubic + Words{folder_.write("n.csv", "frame,h,k,l,intensity,sigma,rlp\n1,1,0,0,#DIV/0!,1,1\n")},
      {"line 2", "#DIV/0!"});
  expect_refusal(merge + cubic + Words{folder_.write("n.csv", "frame,h,k,l,intensity,simga\n1,1,0,0,5,1\n")},
                 {"is 'simga' meant"});
  expect_refusal(merge + cubic + Words{folder_.write("n.csv", "frame,h,k,l,intensity\n1,1,0,0,5\n")},
                 {"n.csv", "sigma"});
  expect_refusal(merge + cubic + Words{folder_.write("n.csv", "frame,h,k,l,intensity,sigma\n1,1.5,0,0,5,1\n")},
                 {"n.csv", "h"});
  expect_refusal(merge + cubic + Words{folder_.write("n.refl", "(dp0")}, {"n.refl", "MessagePack"});
}

TEST_F(BraggDrivers, NormaliseTheFluxOfATableToTheBit) {
  bragg::synthetic::Random random(22);
  std::string text = "frame,h,k,l,intensity,sigma,background,rlp\r\n";
  std::vector<std::uint32_t> starts{0};
  std::vector<double> backgrounds, rlp;
  for (int i = 0; i < 30000; ++i) {  // Several of the reader's blocks and pieces.
    backgrounds.push_back(static_cast<double>(random() % 90000) / 1e4);
    rlp.push_back(1 + static_cast<double>(random() % 999) / 1e3);
    text += fmt::format("{},{},{},{},1.1,0.3000000,{},{}\r\n", i / 1000, i / 1000 + 1, i / 40 % 25, i % 40,
                        backgrounds.back(), rlp.back());
    if (i % 1000 == 999) starts.push_back(i + 1);
  }
  const Words command = merge + Words{"--cell",   "50,61,77,80,70,100", "--space-group", "P1",       "--no-scale",
                                      "--scales", at("s.csv"),          "--csv",         at("m.csv")};
  const std::vector<double> flux = bragg::reference::normalize_flux(starts, backgrounds, rlp);
  for (double& value : rlp) value *= 1.1;
  ASSERT_EQ(run_program({"gzip", "-k", folder_.write("o.csv", text)}).status, 0);
  for (const char* name : {"o.csv", "o.csv.gz"}) {
    succeed_on_all_workers(command + Words{at(name)});
    EXPECT_EQ(column(at("s.csv"), "flux"), flux);
    EXPECT_THAT(column(at("m.csv"), "intensity"),
                ::testing::WhenSorted(::testing::ElementsAreArray((std::ranges::sort(rlp), rlp))));
  }
}

TEST_F(BraggDrivers, SayWhatBecameOfEveryRow) {
  const std::string file =
      folder_.write("o.csv",
                    "frame,h,k,l,intensity,sigma,partiality,backgrond\n1,1,0,0,10,1,1,1\n2,1,0,0,10,1,1,1\n"
                    "2,1,1,0,10,1,0.1,1\n2,0,0,0,10,1,1,1\n2,1,1,1,,1,1,1\n2,1,1,2,5,0,1,1\n");
  const std::string said = succeed(merge + Words{file, "--cell", "9,9,9,90,90,90", "--space-group", "P432"});
  for (const char* words : {"6 observations", "2 merged", "1 left out for a partiality", "3 left out for want",
                            "did you mean 'background'"})
    EXPECT_THAT(said, HasSubstr(words));
}

TEST_F(BraggDrivers, MergeATableInUnder100BytesForEachRow) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer holds on to freed memory";
#endif
  const auto peak_bytes = [&](int rows) {
    std::ofstream out(at("o.csv"));
    out << "frame,h,k,l,x,y,dpsi,i_prf,sigma_prf,background,partiality,rlp\n";
    for (int i = 0; i < rows; ++i)
      out << fmt::format("{},{},{},{},1234.567890,1234.567890,0.001,500.25,20.5,2.5,0.9,1.25\n", i / 1000, i / 100 % 10,
                         i / 10 % 10, i % 10);
    out.close();
    return peak_of(merge + Words{at("o.csv"), "--cell", "9,9,9,90,90,90", "--space-group", "P432"});
  };
  EXPECT_LT(peak_bytes(700000) - peak_bytes(100000), 100 * 600000);
}

class Masters : public BraggDrivers {
 protected:
  void write_masters(const Words& arguments) const {
    const Outcome outcome =
        run_program(Words{python(), source_path("tests/drivers/bragg/write_masters.py"), folder_.path()} + arguments);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }
  std::string spots_of(const std::string& name) const {
    succeed(integrate + Words{at(name + ".h5"), "--spots", at("s.csv")});
    return read_text(at("s.csv"));
  }
};

TEST_F(Masters, GiveTheSameSpotsHoweverTheyAreWritten) {
  write_masters({});
  const std::string expected = spots_of("links");
  EXPECT_EQ(column(at("s.csv"), "x").size(), 4 * 11U);  // One of the twelve is masked.
  for (const char* name : {"virtual",
                           "halves",
                           "nested",
                           "second_mask",
                           "centre_in_mm",
                           "spectrum",
                           "odd_blocks",
                           "default_blocks_1",
                           "default_blocks_2",
                           "gzip",
                           "gzip_shuffled",
                           "gzip_pairs",
                           "gzip_checked",
                           "gzip_skipped",
                           "plain_chunks",
                           "plain_pairs",
                           "plain_after_block",
                           "three_bytes",
                           "halves_of_gzip_pairs",
                           "transposed",
                           "reshaped",
                           "zstandard_1",
                           "zstandard_2",
                           "floats",
                           "flags",
                           "one_channel",
                           "second_channel",
                           "virtual_channel",
                           "other_names",
                           "being_written"})
    EXPECT_EQ(spots_of(name), expected) << name;
}

TEST_F(Masters, NeverPassOffWhatIsMissingAsBlank) {
  write_masters({});
  for (const auto& [name, cause] : {std::pair{"link_gap", "data_000002"},
                                    {"short_file", "starts at frame 3"},
                                    {"lost_mask", "absent.h5"},
                                    {"lost_first", "absent.h5"},
                                    {"nested_lost", "absent.h5"},
                                    {"lost_half", "frames 2 and 3"},
                                    {"unwritten_half", "never written"},
                                    {"endless", "2^22 frames"}}) {
    expect_refusal(integrate + Words{at(name) + ".h5"}, {cause});
  }
  for (const char* name : {"aborted.h5", "lost_source.h5"}) {
    const Outcome outcome = run_driver(on_cores(integrate + Words{at(name), "--spots", at("s.csv")}));
    EXPECT_EQ(outcome.status, 1) << name;
    EXPECT_THAT(outcome.err,
                ::testing::AllOf(HasSubstr("frame 3: damaged: the collection ends"), HasSubstr("absent.h5")));
    EXPECT_EQ(column(at("s.csv"), "x").size(), 2 * 11U);
  }
  for (const char* name : {"unwritten_contiguous.h5", "unwritten_pairs.h5", "unwritten_tile.h5"}) {
    const Outcome outcome = run_driver(on_cores(integrate + Words{at(name)}));
    EXPECT_EQ(outcome.status, 1) << name;
    EXPECT_THAT(outcome.err, ::testing::AllOf(HasSubstr("frame 4: damaged"), HasSubstr("1 of 4 frames")));
  }
}

TEST_F(Masters, NeverReadPastAChunkThatIsTooShort) {
  write_masters({});
  for (const auto& [name, damaged] :
       {std::pair{"chunk", 2}, {"gzip", 1}, {"gzip_shuffled", 1}, {"gzip_pairs", 2}, {"gzip_checked", 1}}) {
    const Outcome outcome = run_driver(on_cores(integrate + Words{at("short_") + name + ".h5", "--quiet"}));
    EXPECT_THAT(outcome.err, HasSubstr(std::to_string(damaged) + " of 4 frames damaged")) << name;
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), damaged + 1) << outcome.err;
  }
  expect_refusal(integrate + Words{at("short_mask.h5")}, {"pixel_mask", "too few values"});
  for (const char* name : {"short_plain_chunks.h5", "short_plain_pairs.h5"})
    expect_refusal(integrate + Words{at(name)}, {"/entry/data/data", "too few values"});
  for (const char* source : {"short_gzip_pairs.h5", "short_chunk.h5"})
    expect_refusal(integrate + Words{at("halves_of_") + source}, {source, "cannot be unpacked"});
}

TEST_F(Masters, NeverWritePastAFrameWhoseChunkIsTooLong) {
  write_masters({});
  expect_refusal(integrate + Words{at("long_plain.h5")}, {"long_plain_data.h5", "too many"});
  const Outcome outcome = run_driver(on_cores(integrate + Words{at("cancelling.h5"), "--quiet"}));
  EXPECT_THAT(outcome.err, HasSubstr("2 of 4 frames damaged"));
}

TEST_F(Masters, KeepTheirOtherFilesFromBeingOverwritten) {
  write_masters({});
  for (const auto& [master, other] : {std::pair{"links.h5", "second.h5"},
                                      {"links.h5", "meta.h5"},
                                      {"virtual.h5", "first.h5"},
                                      {"nested.h5", "second.h5"}}) {
    expect_refusal(integrate + Words{at(master), "-o", at(other)}, {other, "this is an input"});
  }
}

TEST_F(Masters, OfRealFramesMayLackFieldsOrHaveThemInOtherShapes) {
  EWALD_SKIP_WITHOUT("bragg/data/nxmx");
  write_masters({shared_path("bragg/data/nxmx")});
  const std::string expected = spots_of("thau_master");
  for (const char* name : {"no_mask", "reversed", "no_depth", "arrays"}) EXPECT_EQ(spots_of(name), expected) << name;
}

}  // namespace
}  // namespace ewald::testing
