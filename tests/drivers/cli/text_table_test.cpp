#include "runtime/io/text/text_table.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "codelets/core/error.hpp"
#include "runtime/io/text/spelling.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TextTable table_of(const std::string& text, const TextTable::Columns& columns = {{"h", "energy_eV"}, {"scale_"}}) {
  const TemporaryFolder folder;
  return {folder.write("table.txt", text), columns};
}

std::string utf16(const std::string& ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

TEST(TextTable, ReadsFilesAsPeopleSaveThem) {
  for (const std::string& text : std::vector<std::string>{
           "h energy_eV\n1 9500.5\n-2 0.25\n",
           "\xEF\xBB\xBFh energy_eV\r\n1 9500.5\r\n-2 0.25",
           "h energy_eV\r1 9500.5\r-2 0.25\r",
           utf16("h\tenergy_eV\r\n1\t9500.5\r\n-2\t0.25\r\n"),
           "# made by hand\n\n  h \t energy_eV # eV\n 1\t\t9500.5 # first\n\n-2   .25\n",
           "h\u00A0energy_eV\n1\u00A0\u00A09500.5\n-2 \u00A0.25\n",
           "energy_eV,h\n9500.5,1\n,\n0.25,-2\n",
           "sep=;\nH;Energy eV;\n1;9500,5;\n-2;0,250;\n;;\n",
           "\"h\", \"energy-ev\"\n\"1\", \"9500,5\"\n\"-2\", \"0,25\"\n",
           "Spectrum for h = 1, run 7\n2026\n\nh|energy_eV\n+1|9.5005D3\n\u22122.0|2.5d-1\n",
           "h,Remarks,energy_eV,by\n1,2nd try,9500.5,me\n-2,,0.25\n",
           "# h energy_eV\n1.000e+00 9.5005e+03\n-2.000e+00 2.5e-01\n",
       }) {
    const TextTable table = table_of(text);
    EXPECT_THAT(table.integers("h"), ElementsAre(1, -2)) << text;
    EXPECT_THAT(table.reals("energy_eV"), ElementsAre(9500.5, 0.25)) << text;
  }
}

TEST(TextTable, NamesThePlaceAndCauseOfWhatItRefuses) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "table.txt: it is empty"},
           {"h energy_eV\n", "it has no rows"},
           {"1 2\n3 4\n", "no line names its columns"},
           {"h enrgy_eV\n1 2\n", "line 1: unknown column 'enrgy_eV'; did you mean 'energy_eV'?"},
           {"h flux\n1 2\n", "unknown column 'flux'; the known ones are"},
           {"h H\n1 2\n", "'h' is there twice"},
           {"energy_eV\n1\n", "the column 'h' is missing"},
           {"h energy_eV\n1 2\n\n3\n", "line 4: it has 1 values"},
           {"h,energy_eV\n1,2,5\n", "a number with a comma needs quotes"},
           {"h energy_eV\n1 x\n", "line 2, column 'energy_eV': 'x' is not a number"},
           {"h,energy_eV\n1,2\n#DIV/0!,3\n", "line 3, column 'h': '#DIV/0!' is not a number"},
           {"h energy_eV\n1 nan\n", "not a finite number"},
           {"h energy_eV\n1 1e999\n", "not a finite number"},
           {"h,energy_eV\n,2\n", "column 'h': '' is empty"},
           {"h energy_eV\n1.5 2\n", "1.5 is not a whole number"},
           {"h energy_eV\n3e10 2\n", "is too large"},
           {"h;energy_eV\n1;9,500\n", "a decimal comma or a thousands separator"},
           {"h;energy_eV\n1;9,500.5\n", "without thousands separators"},
           {"h;energy_eV\n1;9.500\n2;0,5\n", "'9.500' in line 2 has a point"},
       }) {
    const std::string& content = text;
    EXPECT_THAT([&] { table_of(content).integers("h"); }, ::testing::ThrowsMessage<InputError>(HasSubstr(message)));
  }
}

TEST(TextTable, KnowsNumberedColumnsAndMayPassOverOthers) {
  EXPECT_THAT(table_of("Scale 10\th\n1\t2\n").names(), ElementsAre("scale_10", "h"));
  const TextTable table = table_of("note,h,I\n\"a, b\",1,nan\nc,2,\nd,3,7\n",
                                   {.known = {"h", "I"}, .ignore_others = true, .allow_missing = true});
  EXPECT_THAT(table.integers("h"), ElementsAre(1, 2, 3));
  EXPECT_THAT(table.reals("I"), ElementsAre(::testing::IsNan(), ::testing::IsNan(), 7));
}

TEST(Spelling, SuggestsOnlyWhatIsClose) {
  const std::vector<std::string> known{"wavelength_A", "oversample", "h"};
  EXPECT_EQ(suggestion("wavelenght_A", known), "; did you mean 'wavelength_A'?");
  EXPECT_EQ(suggestion("Wavelength", known), "; did you mean 'wavelength_A'?");
  EXPECT_EQ(suggestion("distance", known), "");
  EXPECT_EQ(suggestion("q", known), "");
}

}  // namespace
}  // namespace ewald::testing
