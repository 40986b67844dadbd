#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <sstream>

#include "drivers/report/charts.hpp"
#include "drivers/report/text.hpp"
#include "drivers/report/timeline.hpp"
#include "tests/drivers/report/browser.hpp"

namespace ewald::report {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using Json = nlohmann::json;

const std::string awkward = "</script><b id=\"x\">Å & 'co' \\N {} <!--";

std::vector<double> attributes(const Html& html, const std::string& name) {
  std::vector<double> values;
  const std::string key = " " + name + "=\"";
  for (std::size_t at = html.markup.find(key); at != std::string::npos; at = html.markup.find(key, at + 1)) {
    values.push_back(std::stod(html.markup.substr(at + key.size(), 20)));
  }
  return values;
}

std::string text_of(const Page& page) {
  std::ostringstream out;
  page.write(out);
  return out.str();
}

std::string page_with_everything_named(const std::string& name) {
  const std::vector<TraceEvent> events{{name, name, 0, 1, 1}, {"link", name, 0, 1, 0, 8}};
  Page page(name);
  page.heading(name).paragraph(name).code(name).add(table({{name}, {name}})).add(picture("", name));
  page.add(bar_chart(name, {name}, {{name, 1}})).add(xy_chart({name, {name}, {name}, {{name, {1}, {2}}}}));
  return text_of(page.add(timeline({{name, events}, {name, events}})));
}

TEST(Text, StaysTextInEachFormat) {
  EXPECT_EQ(html_text("<a href='x'>&\""), "&#60;a href=&#39;x&#39;&#62;&#38;&#34;");
  EXPECT_EQ(Json::parse(json_string(awkward + "\n\x01")), awkward + "\n\x01");
  EXPECT_THAT(json_string(awkward), Not(HasSubstr("<")));
  EXPECT_EQ(dot_string("a\"b\\N\n&lt;"), R"("a\"b\\N\n&amp;lt;")");
  EXPECT_EQ(csv_cell("eager"), "eager");
  EXPECT_EQ(csv_cell("a,\"b\""), R"("a,""b""")");
  for (const std::string formula : {"=1+1", "+1", "-x", "@A1", " =1"}) EXPECT_EQ(csv_cell(formula), "'" + formula);
}

TEST(Text, IsUtf8WhateverTheBytes) {
  EXPECT_EQ(html_text("Å€𝛂 \xC5 \xE2\x82"), "Å€𝛂 \uFFFD \uFFFD\uFFFD");
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string bytes(4, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random() % 4 == 0 ? random() : random() | 0x80);
    ASSERT_TRUE(Json::accept(json_string(bytes))) << ::testing::PrintToString(bytes);
  }
}

TEST(Text, RoundsAmountsToThreeDigits) {
  EXPECT_EQ(duration(0.01234), "12.3 ms");
  EXPECT_EQ(duration(0.9999), "1.00 s");
  EXPECT_EQ(duration(4321), "4321 s");
  EXPECT_EQ(size(12), "12 B");
  EXPECT_EQ(size(4.1e6), "4.10 MB");
}

TEST(Page, HasTheSameMarkupWhateverItsText) {
  const auto markup = [](std::string html) {
    std::erase_if(html, [](char letter) { return std::string_view("<>\"'").find(letter) == std::string_view::npos; });
    return html;
  };
  EXPECT_EQ(markup(page_with_everything_named(awkward)), markup(page_with_everything_named("link too")));
  EXPECT_THAT(page_with_everything_named("x"), Not(HasSubstr("http:")));
  EXPECT_THAT(page_with_everything_named("x"), Not(HasSubstr("https:")));
}

TEST(Page, AlignsPlainTablesAndEmbedsPictures) {
  EXPECT_EQ(plain_table({{"name", "time"}, {"a", "12 µs"}, {"longer", "1 s"}}),
            "name     time\na       12 µs\nlonger    1 s\n");
  for (const auto& [bytes, text] : {std::pair{"f", "Zg=="}, {"fo", "Zm8="}, {"foo\xFF", "Zm9v/w=="}}) {
    EXPECT_THAT(picture(bytes, "").markup, HasSubstr(std::string("base64,") + text + "\""));
  }
}

TEST(Charts, DrawInProportion) {
  const std::vector<double> widths = attributes(bar_chart("", {}, {{"a", 1}, {"b", 4}}), "width");
  ASSERT_EQ(widths.size(), 2U);
  EXPECT_NEAR(widths[1] / widths[0], 4, 0.01);

  const Html chart = xy_chart({"", {.logarithmic = true}, {}, {{"", {1, 10, 1000}, {0, 3, 4}}}});
  const std::vector<double> x = attributes(chart, "cx"), y = attributes(chart, "cy");
  ASSERT_EQ(x.size(), 3U);
  EXPECT_NEAR((x[2] - x[1]) / (x[1] - x[0]), 2, 0.01);
  EXPECT_NEAR((y[0] - y[1]) / (y[1] - y[2]), 3, 0.01);
  EXPECT_GT(y[0], y[1]);
}

TEST(Charts, LeaveOutWhatTheyCannotShow) {
  for (const std::vector<double>& values : {std::vector<double>{}, {0}, {5, 5}, {NAN, 1}, {HUGE_VAL, -1, 1e-200}}) {
    for (const bool logarithmic : {false, true}) {
      const std::string markup = xy_chart({"", {"", logarithmic}, {"", logarithmic}, {{"", values, values}}}).markup;
      EXPECT_THAT(markup, Not(HasSubstr("nan"))) << ::testing::PrintToString(values);
      EXPECT_THAT(markup, Not(HasSubstr("inf"))) << ::testing::PrintToString(values);
    }
  }
}

TEST(Timeline, KeepsTheStartOfALongRun) {
  std::vector<TraceEvent> events;
  for (std::size_t i = max_timeline_events + 7; i-- > 0;) events.push_back({"cpu 0", "a", 1e-3 * i, 1e-3, 1});
  EXPECT_THAT(timeline({{"", events, 0, 100}}).markup, HasSubstr(R"("length":50000000.0,"left_out":7,)"));
}

Json data_of(const Html& timeline) {
  const std::size_t start = timeline.markup.find("{\"codelets\"");
  return Json::parse(timeline.markup.substr(start, timeline.markup.find("</script>") - start));
}

TEST(Timeline, GivesEachCodeletAColourOfItsOwnInEveryRun) {
  std::vector<TraceEvent> events;
  events.reserve(40);
  for (int i = 0; i < 40; ++i) events.push_back({"cpu 0", std::to_string(99 - i), 1.0 * i, 1, 1});
  const std::vector<Timeline> runs{{"all", events}, {"last", std::span(events).last(1)}};
  const Json data = data_of(timeline(runs));
  EXPECT_EQ(data["colours"].get<std::set<std::string>>().size(), 40U);
  EXPECT_EQ(data["runs"][0]["lanes"][0]["events"][39][2], data["runs"][1]["lanes"][0]["events"][0][2]);
  EXPECT_EQ(data["codelets"], Json(codelets_in(runs)));
  EXPECT_THAT(xy_chart({"", {}, {}, {{.x = {1}, .y = {1}, .colour = 23}}}).markup,
              HasSubstr(data["colours"][23].get<std::string>()));
}

/// On one worker: a task, and three that read its output. The last is submitted while the second runs.
std::vector<TraceEvent> fork_on_one_worker() {
  std::vector<TraceEvent> tasks;
  for (std::uint64_t i = 0; i < 4; ++i) {
    const BufferUse buffer{1, "x", 8, i == 0 ? Access::write : Access::read};
    tasks.push_back({"cpu 0", "a", 1.0 * i, 1, 1, 0, {.number = i + 1, .time = i == 3 ? 1.5 : 0, .buffers = {buffer}}});
  }
  return tasks;
}

TEST(Timeline, ShowsTheSubmittingThreadsAndTheReadyTasks) {
  std::vector<TraceEvent> tasks = fork_on_one_worker();
  std::ranges::reverse(tasks);
  const std::vector<ItemTimes> items{{1, 0, 0, 1.5}, {2, 0, 1, 2}, {3, 0.25, 3, 4}};
  const Json lanes = data_of(timeline({{"", tasks, 0, 4, {}, items}}))["runs"][0]["lanes"];
  ASSERT_EQ(lanes.size(), 4U);
  EXPECT_EQ(lanes[0]["events"], Json::parse("[[0, 1.5e6, 1, 0], [3e6, 1e6, 3, 0.25e6]]"));
  EXPECT_EQ(lanes[1]["name"], "submitting 2");
  EXPECT_EQ(lanes[2]["events"], Json::parse("[[1e6, 0.5e6, 1], [1.5e6, 0.5e6, 2], [2e6, 1e6, 1]]"));
}

TEST(Browser, DescribesTheSubmittingThreadAndTheReadyTasks) {
  EWALD_SKIP_WITHOUT_BROWSER();
  const std::vector<TraceEvent> tasks = fork_on_one_worker();
  const std::vector<ItemTimes> items{{1, 0.25, 0, 2}};
  const std::string html = text_of(Page("").add(timeline({{"", tasks, 0, 4, {}, items}})));
  EXPECT_THAT(testing::evaluate_in_browser(html, R"(
    const box = $('canvas').getBoundingClientRect();
    return [0, 1, 2].map((lane) => {
      const place = {clientX: box.left + 0.45 * box.width, clientY: box.top + 32 + 20 * lane};
      $('canvas').dispatchEvent(new PointerEvent('pointermove', place));
      return $('.detail').textContent;
    });)"),
              ::testing::ContainsRegex("submitting: item 1, after waiting 250 ms.*ready .0 to 2.: 2 tasks.*cpu 0: a"));
}

TEST(Browser, ShowsTextAsText) {
  EWALD_SKIP_WITHOUT_BROWSER();
  const Json shown = Json::parse(testing::evaluate_in_browser(page_with_everything_named(awkward), R"(
    const places = ['title', 'h1', 'h2', 'p', 'pre', 'th', 'td', 'figcaption', 'option', '.lanes div', '.timeline .legend span'];
    return [$$('b').length, ...new Set(places.map((place) => $(place).textContent))];)"));
  EXPECT_EQ(shown, Json({0, awkward}));
}

TEST(Browser, ZoomsAndDragsTheTimeline) {
  EWALD_SKIP_WITHOUT_BROWSER();
  const std::vector<TraceEvent> first{{"cpu 10", "long", 2.0, 0.5, 1}, {"cpu 2", "short", 2.75, 0.01, 2}};
  const std::vector<TraceEvent> second{{"cuda 0", "long", 0, 0.002, 1}};
  const std::string html = text_of(Page("").add(timeline({{"one", first, 2, 1, {"cpu 0"}}, {"two", second}})));
  const Json seen = Json::parse(testing::evaluate_in_browser(html, R"(
    const canvas = $('canvas'), box = canvas.getBoundingClientRect(), seen = {};
    const at = (share, lane) => ({clientX: box.left + share * box.width, clientY: box.top + 32 + 20 * lane, bubbles: true});
    const point = (kind, ...place) => canvas.dispatchEvent(new PointerEvent(kind, at(...place)));
    const painted = (lane) => {
      const row = canvas.getContext('2d').getImageData(0, 25 + 20 * lane, canvas.width, 1).data;
      let count = 0;
      for (let i = 0; i < row.length; i += 4) count += row[i + 3] > 0 && Math.abs(row[i] - row[i + 2]) > 60;
      return count / canvas.width;
    };
    seen.lanes = $$('.lanes div').map((lane) => lane.textContent);
    seen.whole = [0, 1, 2].map(painted);
    point('pointermove', 0.755, 1);
    seen.detail = $('.detail').textContent;
    canvas.dispatchEvent(new WheelEvent('wheel', {...at(0.75, 1), deltaY: -Math.log(10) / 0.003}));
    seen.zoomed = [0, 1, 2].map(painted);
    point('pointerdown', 0.1, 0); point('pointermove', 0.9, 0); point('pointerup', 0.9, 0);
    seen.dragged = $('output').textContent;
    $('[name=all]').click(); $('[name=in]').click();
    seen.halved = $('output').textContent;
    $('select').selectedIndex = 1; $('select').dispatchEvent(new Event('change'));
    seen.other = [$('.lanes').textContent, $('output').textContent];
    return seen;)"));
  ASSERT_TRUE(seen.is_object()) << seen;
  const auto near = [](double share) { return ::testing::DoubleNear(share, 0.003); };
  EXPECT_EQ(seen["lanes"], Json({"cpu 0", "cpu 2", "cpu 10"}));
  EXPECT_THAT(seen["whole"].get<std::vector<double>>(), ElementsAre(0, near(0.01), near(0.5)));
  EXPECT_THAT(seen["detail"].get<std::string>(), HasSubstr("cpu 2: short, item 2, 10.0 ms from 750"));
  EXPECT_THAT(seen["zoomed"].get<std::vector<double>>(), ElementsAre(0, near(0.1), 0));
  EXPECT_THAT(seen["dragged"].get<std::string>(), HasSubstr(" of 1.00 s, from 595 ms"));
  EXPECT_EQ(seen["halved"], "500 ms of 1.00 s, from 250 ms");
  EXPECT_EQ(seen["other"], Json::array({"cuda 0", "2.00 ms of 2.00 ms, from 0"}));
}

}  // namespace
}  // namespace ewald::report
