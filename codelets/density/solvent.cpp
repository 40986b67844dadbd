#include "codelets/density/solvent.hpp"

#include <algorithm>

#include "codelets/density/solvent_rules.hpp"

namespace ewald::density {

void Envelope::cpu(const Params& params, In<Sphere> spheres, In<Operation> operations, Out<std::uint8_t> covered) {
  std::fill(covered.begin(), covered.end(), 0);
  for (const Operation& operation : operations) {
    for (const Sphere& sphere : spheres) cover(params, sphere, operation, 0, 1, covered.data);
  }
}

void Solvent::cpu(const Params& params, In<Offset> offsets, In<std::uint8_t> covered, Out<double> slab) {
  const Box& box = params.box;
  double* point = slab.data;
  for (int z = params.first_plane; point != slab.end(); ++z) {
    for (int y = 0; y < box.period[1]; ++y) {
      for (int x = 0; x < box.period[0]; ++x) *point++ = is_solvent(box, offsets, covered.data, x, y, z) ? 1 : 0;
    }
  }
}

}  // namespace ewald::density
