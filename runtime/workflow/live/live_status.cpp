#include "runtime/workflow/live/live_status.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <nlohmann/json.hpp>

namespace ewald::workflow {
namespace {

using Json = nlohmann::ordered_json;

std::string number_or_null(double value) { return std::isfinite(value) ? fmt::format("{:.3f}", value) : "null"; }

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

std::string_view name_of(LiveStatus::State state) {
  constexpr std::array names{"running", "finishing", "done", "failed"};
  return names[static_cast<std::size_t>(state)];
}

std::string json_members(const FrameReport& report) {
  constexpr std::array stages{"spots", "integrated", "repeated"};
  return fmt::format(
      R"("frame":{},"stage":"{}","readable":{},"spots":{},"hit":{},"crystals":{},"reflections":{},"spot_d_min":{},)"
      R"("latency_ms":{},"time":{:.4f})",
      report.frame, stages[static_cast<std::size_t>(report.stage)], report.is_readable, report.spots, report.is_hit,
      report.crystals, report.reflections, number_or_null(report.spot_d_min), number_or_null(1000 * report.latency),
      seconds_since_1970());
}

std::string json_members(const LiveStatus& status) {
  const io::stream::Reception& reception = status.reception;
  Json json{{"time", seconds_since_1970()},
            {"seconds", status.seconds},
            {"state", name_of(status.state)},
            {"planned", reception.planned},
            {"received", reception.received},
            {"saved", reception.saved},
            {"processed", status.frames},
            {"received_per_second", status.received_per_second},
            {"processed_per_second", status.processed_per_second},
            {"bytes_in_memory", reception.bytes_in_memory},
            {"hits", status.hits},
            {"hit_rate", status.hit_rate()},
            {"indexed", status.integrated.indexed},
            {"indexing_rate", status.indexing_rate()},
            {"spot_d_min", status.spot_d_min},
            {"cell", nullptr},
            {"space_group", nullptr},
            {"merged_frames", status.merged_frames},
            {"d_min", status.d_min},
            {"faults", Json::object()}};
  if (status.cell) {
    const auto [a, b, c, alpha, beta, gamma] = status.cell->cell;
    json["cell"] = {a, b, c, alpha, beta, gamma};
    json["space_group"] = status.cell->space_group.name();
  }
  for (const io::stream::FaultCount& fault : reception.faults) json["faults"][std::string(fault.key())] = fault.count;
  if (!status.shells.empty()) {
    const bragg::ShellStatistics& all = status.shells.back();
    json["completeness"] = all.completeness;
    json["i_over_sigma"] = all.i_over_sigma;
    json["cc_half"] = all.cc_half;
  }
  if (!status.remark.empty()) json["remark"] = status.remark;
  const std::string text = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.substr(1, text.size() - 2);
}

double spot_d_min_of(const bragg::FrameResult& result) {
  constexpr double share_within = 0.9;  // The rest may be noise.
  if (!result.is_hit()) return NAN;
  std::vector<double> reaches;
  reaches.reserve(result.spots.size());
  for (const bragg::Spot& spot : result.spots) {
    const Vec3 ray = unit(result.detector->panels[spot.panel].position(spot.x, spot.y));
    reaches.push_back(length(ray - result.beam.direction));
  }
  const auto chosen = reaches.begin() + static_cast<std::ptrdiff_t>(share_within * static_cast<double>(reaches.size()));
  std::ranges::nth_element(reaches, chosen);
  return result.beam.wavelength / *chosen;
}

}  // namespace ewald::workflow
