#include "runtime/density/transform.hpp"

#include <algorithm>

#include "codelets/density/factors.hpp"
#include "codelets/density/fft.hpp"

namespace ewald::density {

Transform submit_fft(Item& item, const Box& box, std::span<const Buffer<double>> slabs) {
  Engine& engine = item.engine();
  const bool for_gpu = engine.workers().cuda > 0;
  const Buffer<Term> scratch = engine.temporary<Term>(
      std::max(FftPlanes::scratch_size(box, for_gpu), FftColumns::scratch_size(box, for_gpu)), "scratch");

  item.set_priority(5);  // Each frees a slab, which is still in the cache.
  std::vector<Buffer<Term>> planes;
  const Cost whole = FftPlanes::cost({box, {0, box.stored[2]}});
  item.place<FftPlanes>(whole, box.stored[2]);
  // Slabs have equal shares of the atoms, so some may be far thicker than a task should take.
  const auto thickest = static_cast<int>(item.split(whole, box.stored[2])[0].count);
  for (const Buffer<double>& slab : slabs) {
    const auto depth = static_cast<int>(slab.size() / box.plane_size());
    for (int first = 0; first < depth; first += thickest) {
      const Span own{first, std::min(thickest, depth - first)};
      planes.push_back(engine.temporary<Term>(FftPlanes::output_size(box, own.count), "transform"));
      item.submit<FftPlanes>({box, own}, slab, scratch, planes.back());
    }
  }

  const int rows = box.kept(1);
  const std::size_t pieces = std::min(item.split(FftColumns::cost({box, {0, rows}}), rows).size(), Factors::max_pieces);
  const int piece_rows = (rows - 1) / static_cast<int>(pieces) + 1;
  std::vector<Buffer<Term>> transform;
  for (int first = 0; first < rows; first += piece_rows) {
    const FftColumns::Params params{box, {first, std::min(piece_rows, rows - first)}};
    transform.push_back(engine.temporary<Term>(FftColumns::output_size(params), "transform"));
    item.submit<FftColumns>(params, planes, scratch, transform.back());
  }
  return {std::move(transform), piece_rows};
}

void submit_transform(Item& item, const Layer& layer, const Mat3& cell_axes, const Buffer<const Operation>& operations,
                      std::span<const Reflections> reflections) {
  const Transform transform = submit_fft(item, layer.sampling.box, layer.slabs);
  const Factors::Params params{layer.sampling.box,
                               transform.piece_rows,
                               transposed(inverse(cell_axes)),
                               layer.sampling.reach,
                               layer.weight * determinant(layer.sampling.steps),
                               layer.blur,
                               layer.is_imaginary};
  for (const Reflections& some : reflections) {
    item.submit<Factors>(params, some.hkl, operations, transform.pieces, some.plus, some.minus);
  }
}

}  // namespace ewald::density
