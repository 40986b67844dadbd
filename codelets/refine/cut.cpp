#include "codelets/refine/cut.hpp"

#include "codelets/refine/cut_steps.hpp"

namespace ewald::refine {

void Cut::cpu(const Params& params, In<std::int32_t> image, In<CutBox> boxes, In<Disc> neighbours,
              Out<std::int32_t> pixels, Out<Background> backgrounds) {
  for (std::size_t i = 0; i < boxes.size; ++i) {
    const BoxCutter cutter(params, image, boxes[i], neighbours);
    cutter.copy(pixels);
    backgrounds[i] = cutter.fit();
  }
}

}  // namespace ewald::refine
