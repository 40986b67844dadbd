#include "codelets/bragg/integrate/predict.hpp"

#include "codelets/bragg/integrate/predict_steps.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/bragg/integrate/predict.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::bragg::HWY_NAMESPACE {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/bragg/integrate/predict_math.inc"

void predict_frame(const Predict::Params& params, In<PanelGeometry> panels, Reflection* reflections,
                   FrameState& frame) {
  const op::ScalableTag<double> d;
  const int lanes = op::Lanes(d);
  int count = 0;
  for (int crystal = 0; crystal < frame.crystals && frame.is_damaged == 0; ++crystal) {
    const Shell shell(params, frame.beam, frame.lattices[crystal]);
    for (int h = -shell.h_max; h <= shell.h_max && count <= max_reflections; ++h) {
      for (int k = -shell.k_max; k <= shell.k_max; k += lanes) {
        op::Vec<decltype(d)> vectors[4];
        cross_shell(d, shell, op::Set(d, h), op::Iota(d, k), vectors);
        alignas(64) double ranges[4][HWY_MAX_BYTES / sizeof(double)];
        for (int i = 0; i < 4; ++i) op::Store(vectors[i], d, ranges[i]);
        for (int lane = 0; lane < lanes; ++lane) {
          const int lower = static_cast<int>(ranges[1][lane]), both = lower + static_cast<int>(ranges[3][lane]);
          for (int i = 0; i < both; ++i) {
            const int l = static_cast<int>(i < lower ? ranges[0][lane] + i : ranges[2][lane] + i - lower);
            Reflection reflection;
            if (predict_one(frame, crystal, shell, panels, h, k + lane, l, reflection) && count++ < params.capacity) {
              reflections[count - 1] = reflection;
            }
          }
        }
      }
    }
  }
  set_reflection_count(frame, count, params.capacity);
}

}  // namespace ewald::bragg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::bragg {

HWY_EXPORT(predict_frame);

void Predict::cpu(const Params& params, In<PanelGeometry> panels, Out<Reflection> reflections,
                  InOut<FrameState> frames) {
  for (int i = 0; i < params.frames; ++i) {
    HWY_DYNAMIC_DISPATCH(predict_frame)(params, panels, reflections.data + i * params.capacity, frames[i]);
  }
}

}  // namespace ewald::bragg
#endif
