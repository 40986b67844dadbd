#include "runtime/density/solvent_mask.hpp"

#include <algorithm>
#include <cmath>

#include "codelets/density/solvent.hpp"
#include "runtime/density/tables.hpp"

namespace ewald::density {
namespace {

// In Å. The first two are those of Jiang and Brünger's model as cctbx has it.
constexpr double probe_radius = 1.1;
constexpr double shrink_radius = 0.9;
constexpr double usual_spacing = 0.6;
/// A larger cell gets a coarser mask, as far as the resolution allows.
constexpr double usual_most_points = 2e8;
constexpr double max_slab_points = 4e6;

/// The point itself comes first, and settles most points of the solvent.
std::vector<Offset> offsets_within(const Sampling& sampling, double radius) {
  std::vector<Offset> offsets{{{0, 0, 0}}};
  const auto most = [&](int axis) { return static_cast<int>(radius * sampling.steps_per_angstrom[axis]); };
  for (int z = -most(2); z <= most(2); ++z) {
    for (int y = -most(1); y <= most(1); ++y) {
      for (int x = -most(0); x <= most(0); ++x) {
        const double distance = length(Vec3{1.0 * x, 1.0 * y, 1.0 * z} * sampling.steps);
        if (distance > 0 && distance <= radius) offsets.push_back({{x, y, z}});
      }
    }
  }
  return offsets;
}

}  // namespace

Layer submit_solvent_mask(Item& item, const Contents& contents, const Buffer<const Operation>& operations,
                          double d_min) {
  const double spacing = std::max(usual_spacing, std::cbrt(determinant(contents.cell_axes) / usual_most_points));
  Layer layer{Sampling(contents.cell_axes, std::min(spacing, d_min / (2 * oversampling)), d_min)};
  const Sampling& sampling = layer.sampling;
  const Box& box = sampling.box;
  std::vector<Sphere> spheres;
  for (std::size_t i = 0; i < contents.atoms.size(); ++i) {
    const Atom& atom = contents.atoms[i];
    if (atom.atomic_number == 1 || atom.occupancy <= 0) continue;
    spheres.push_back({contents.fractions[i], van_der_waals_radius(atom.atomic_number) + probe_radius});
  }
  const auto covered = item.engine().temporary<std::uint8_t>(box.plane_size() * box.period[2], "envelope");
  item.submit<Envelope>({box, sampling.steps, sampling.steps_per_angstrom}, item.copy_in<Sphere>(spheres, "atoms"),
                        operations, covered);

  const Buffer<const Offset> offsets = item.copy_in<Offset>(offsets_within(sampling, shrink_radius), "atoms");
  const Cost whole = Solvent::cost({}, offsets.size(), 0, covered.size());
  item.place<Solvent>(whole, box.period[2]);
  const std::size_t max_planes =
      std::min(item.split(whole, box.period[2])[0].count,
               static_cast<std::size_t>(std::ceil(max_slab_points / static_cast<double>(box.plane_size()))));
  item.set_priority(0);
  for (int first = 0; first < box.period[2]; first += static_cast<int>(max_planes)) {
    const std::size_t planes = std::min<std::size_t>(max_planes, box.period[2] - first);
    layer.slabs.push_back(item.engine().temporary<double>(planes * box.plane_size(), "solvent"));
    item.submit<Solvent>({box, first}, offsets, covered, layer.slabs.back());
  }
  return layer;
}

}  // namespace ewald::density
