#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/refine/joint.hpp"

namespace ewald::refine {
namespace {

constexpr std::size_t max_groups = 512;
/// A group's values: three shifts in mm, then three turns in degrees, each for the fast axis, the slow and the normal.
constexpr std::size_t freedoms = 6;
constexpr std::array parts{Part::shift, Part::shift, Part::distance, Part::tilt, Part::tilt, Part::twist};

/// One shot's information about a group's values, and their coupling to the inputs of its spots.
struct GroupInformation {
  void add(const std::array<Vec3, freedoms>& motions, const BoxCouplings& box) {
    for (std::size_t i = 0; i < freedoms; ++i) {
      SpotVector row;
      for (std::size_t k = 0; k < row.size(); ++k) {
        row[k] = dot(motions[i], {box.of_q[0][k], box.of_q[1][k], box.of_q[2][k]});
        couplings[i][k] += row[k];
      }
      const Vec3 with_q{row[spot_input::q], row[spot_input::q + 1], row[spot_input::q + 2]};
      for (std::size_t j = 0; j < freedoms; ++j) own[i][j] += dot(with_q, motions[j]);
    }
  }

  std::array<std::array<double, freedoms>, freedoms> own{};
  std::array<SpotVector, freedoms> couplings{};
};

class PanelGroups : public SharedPart {
 public:
  PanelGroups(SharedState& state, const model::Detector& detector, const std::vector<std::vector<int>>& groups)
      : state_(state), start_(detector), moved_(detector), group_of_(detector.panels.size(), -1) {
    if (groups.empty() || groups.size() > max_groups)
      throw InputError(fmt::format("there are {} groups of panels, but must be 1 to {}", groups.size(), max_groups));
    for (const std::vector<int>& members : groups) {
      if (members.empty()) throw InputError("a group has no panel");
      Vec3 centre;
      for (const int member : members) {
        if (member < 0 || member >= std::ssize(group_of_))
          throw InputError(fmt::format("there is no panel {}; they are 0 to {}", member, group_of_.size() - 1));
        if (group_of_[member] >= 0) throw InputError(fmt::format("panel {} is in two groups", member));
        group_of_[member] = static_cast<int>(groups_.size());
        const model::Panel& panel = detector.panels[member];
        centre = centre + panel.position(panel.width / 2.0, panel.height / 2.0) / static_cast<double>(members.size());
      }
      const model::Panel& first = detector.panels[members[0]];
      groups_.push_back({centre, panel_axes(first.origin, first.fast, first.slow)});
    }
  }

  const model::Detector& detector() const { return moved_; }

  std::vector<double> start() const override { return std::vector<double>(size()); }

  void apply(std::span<const double> values) override {
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      Group& group = groups_[g];
      const double* const own = &values[freedoms * g];
      group.motion = {group.centre, group.axes, {own[0], own[1], own[2]}, degree * Vec3{own[3], own[4], own[5]}};
    }
    each_grouped(
        [&](std::size_t p, const Group& group) { moved_.panels[p] = group.motion.move.apply(start_.panels[p]); });
    placed_ = diffraction::layered_detector(moved_, state_.problem.settings.layer_count());
    each_grouped([&](std::size_t p, const Group& group) { placed_.panels[p].pivot_mm = group.motion.pivot; });
    state_.detector = placed_;
  }

  double restrain(std::span<const double> values, std::span<double> slopes) const override {
    double total = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double strain = sigma(i) > 0 ? values[i] / sigma(i) : 0;
      total += strain * strain / 2;
      slopes[i] = sigma(i) > 0 ? slopes[i] + strain / sigma(i) : 0;
    }
    return total;
  }

  std::vector<double> prior() const override {
    std::vector<double> matrix(size() * size());
    for (std::size_t i = 0; i < size(); ++i) matrix[i * size() + i] = sigma(i) > 0 ? 1 / (sigma(i) * sigma(i)) : 1;
    return matrix;
  }

  Wanted wanted() const override { return {.panels = true}; }

  void add_slopes(const ShotLikelihood& likelihood, Record& terms) const override {
    for (const auto& [panel, force, torque] : likelihood.panels) {
      if (group_of_[panel] < 0) continue;
      const Group& group = groups_[group_of_[panel]];
      for (int i = 0; i < 3; ++i) {
        const double key = 1.0 * freedoms * group_of_[panel] + i;
        terms.insert(terms.end(),
                     {key, dot(force, group.axes.row[i]), key + 3, dot(torque, group.motion.turn.spins.row[i])});
      }
    }
  }

  Information::Shot inform(const ModelledBoxes& boxes, const Values& values, Record& terms) const override {
    const ShotInformation found = information_of(boxes, values, ForEachBox::couplings);
    std::map<int, GroupInformation> by_group;
    for (std::size_t box = 0; box < boxes.boxes().size(); ++box) {
      const int g = group_of_[boxes.boxes()[box].place.panel];
      if (g >= 0) by_group[g].add(motions_of(groups_[g], boxes.ray(box)), found.couplings[box]);
    }
    Information::Shot shot = found.shot;
    for (const auto& [g, sums] : by_group) {
      for (std::size_t i = 0; i < freedoms; ++i) {
        shot.keys.push_back(freedoms * g + i);
        shot.couplings.push_back(found.jacobian.by_values(sums.couplings[i]));
        for (std::size_t j = 0; j < freedoms; ++j)
          terms.insert(terms.end(),
                       {static_cast<double>(shot.keys.back() * size() + freedoms * g + j), sums.own[i][j]});
      }
    }
    return shot;
  }

 private:
  struct Group {
    Vec3 centre;
    Mat3 axes;
    bragg::RigidMotion motion{};  // Of the values that were last applied.
  };

  std::size_t size() const { return freedoms * groups_.size(); }
  double sigma(std::size_t i) const { return state_.problem.settings.restraints[parts[i % freedoms]]; }

  void each_grouped(const std::function<void(std::size_t panel, const Group&)>& visit) const {
    for (std::size_t p = 0; p < group_of_.size(); ++p) {
      if (group_of_[p] >= 0) visit(p, groups_[group_of_[p]]);
    }
  }

  /// Of a box's q, by each of its group's values.
  std::array<Vec3, freedoms> motions_of(const Group& group, const PixelRay& ray) const {
    std::array<Vec3, freedoms> motions{};
    for (std::size_t i = 0; i < freedoms; ++i) {
      if (sigma(i) > 0)
        motions[i] = ray.bend((i < 3 ? 1 : degree) * group.motion.velocity(static_cast<int>(i), ray.end));
    }
    return motions;
  }

  SharedState& state_;
  model::Detector start_, moved_;
  diffraction::Detector placed_;
  std::vector<int> group_of_;  // −1 for a panel that stays.
  std::vector<Group> groups_;
};

}  // namespace

GeometryOutcome refine_geometry(Engine& engine, const Problem& problem, const model::Detector& detector,
                                const std::vector<std::vector<int>>& groups, Ranks& ranks) {
  SharedState state(engine, problem);
  PanelGroups panels(state, detector, groups);
  JointFit fit(state, ranks, false);
  const std::vector<double> values = fit.run(panels);
  GeometryOutcome outcome;
  fit.finish(outcome);
  outcome.detector = panels.detector();
  for (const double* own = values.data(); own != values.data() + values.size(); own += freedoms)
    outcome.moves.push_back({{own[0], own[1], own[2]}, {own[3], own[4], own[5]}});
  return outcome;
}

}  // namespace ewald::refine
