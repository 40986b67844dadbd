#include "tests/runtime/density/direct_sum.hpp"

#include <gemmi/fprime.hpp>
#include <gemmi/it92.hpp>
#include <gemmi/symmetry.hpp>

namespace ewald::density::reference {

std::vector<std::complex<double>> direct_sum(const Structure& structure, std::span<const model::Miller> indices,
                                             std::optional<double> energy_ev) {
  const Mat3 to_fractions = inverse(structure.cell.axes());
  const gemmi::GroupOps operations = gemmi::find_spacegroup_by_name(structure.space_group.name())->operations();
  std::vector<std::complex<double>> sums(indices.size());
  for (const Atom& atom : structure.atoms) {
    double imaginary = 0;
    const double real = energy_ev ? gemmi::cromer_liberman(atom.atomic_number, *energy_ev, &imaginary) : 0;
    const auto& table = gemmi::IT92<double>::get(static_cast<gemmi::El>(atom.atomic_number));
    const Mat3 u = atom.u.value_or(atom.b_factor / (8 * pi * pi) * Mat3{});
    const Vec3 f = atom.position * to_fractions;
    for (const gemmi::Op operation : operations) {
      const auto [x, y, z] = operation.apply_to_xyz({f.x, f.y, f.z});
      for (std::size_t i = 0; i < indices.size(); ++i) {
        const Vec3 s = to_fractions * model::to_vector(operation.apply_to_hkl(indices[i]));
        const std::complex<double> form{table.calculate_sf(dot(s, s) / 4) + real, imaginary};
        sums[i] +=
            atom.occupancy * form *
            std::polar(std::exp(-2 * pi * pi * dot(s, u * s)), 2 * pi * dot(model::to_vector(indices[i]), {x, y, z}));
      }
    }
  }
  return sums;
}

double r_factor(std::span<const std::complex<double>> factors, std::span<const std::complex<double>> expected) {
  double difference = 0, sum = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += std::abs(factors[i] - expected[i]);
    sum += std::abs(expected[i]);
  }
  return difference / sum;
}

}  // namespace ewald::density::reference
