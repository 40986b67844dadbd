// The fast path. For one ray and orientation it sums a whole band of sources at once. One walk over the rays,
// orientations and reflections serves every profile and output, and is specialised for each pair when it is compiled.

/// How many of the sources, whose ξ rise, come before the first that is `late`.
template <class F>
EWALD_INLINE int count_before(const BandSource* sources, int count, const F& late) {
  int before = 0;
  for (; count > 1; count -= count / 2) before += late(sources[before + count / 2 - 1].offset) ? 0 : count / 2;
  return before + (late(sources[before].offset) ? 0 : 1);
}

/// Puts dark lanes on the peak, where their exponent cannot leave the range of powers_of_two. A single lane that is
/// dark is never summed.
EWALD_INLINE Vector<Real> bright_only(Mask bright, const Vector<Real>& v) {
  return lanes == 1 ? v : only_in(bright, v);
}

/// One term of the model, over all the steps of one vector of pixels. With heavy atoms, each band is a single
/// source.
template <Profile Kind, Output Wanted, bool WithAtoms>
class BandWalk {
 public:
  /// The tally starts at zero. It is no member, since a GPU would keep the whole walk in memory for its array's sake.
  EWALD_INLINE BandWalk(const Scene& scene, const Targets& targets, const PixelLanes& pixels, const Peak& peak,
                        Tally<Kind, Wanted>& tally)
      : scene_(scene), targets_(targets), pixels_(pixels), peak_(peak), tally_(tally) {}

  EWALD_INLINE void run() {
    const Frame<Real> frame = frame_of<Real>(*pixels_.panel);
    const Ray<Real> centre = ray_to(scene_, frame, pixels_, 0.5, 0.5, 0);
    const Real polarized = polarization(scene_, centre.direction);
    Real unpolarized = 0.0;
    structure_ = 0.0;
    if constexpr (has_derivatives) nominal_ = nominal_index(scene_, targets_, pixels_);
    for (int b = 0; b < scene_.bands; ++b) {
      const Band& band = scene_.band[b];
      if constexpr (Kind == Profile::gaussian) {
        angles_ = scene_.screens_bands ? bright_angles(scene_, pixels_, cone_of(scene_, pixels_, 1), band) : ~0U;
        if (angles_ == 0) continue;
      }
      now_ = none_nearest(band.channel);
      each_ray(scene_, frame, pixels_, [&](const Ray<Real>& ray, int layer) {
        const Real geometric = scene_.normalisation * peak_.height * solid_angle(scene_, frame, ray, centre) *
                               absorbed(scene_, frame, ray, layer);
        ray_ = {geometric * polarized, 0.0};
        const Vector<Real> scattered = ray.direction - band.direction;
        if constexpr (WithAtoms) {
          atoms_ = {scene_.source + band.first,
                    dot(scattered, scattered) * (band.inverse_wavelength * band.inverse_wavelength)};
        }
        add_ray(band, ray.direction);
        unpolarized = mul_add(geometric, ray_.total, unpolarized);
        if constexpr (Wanted == Output::gradient) {
          if constexpr (WithAtoms) tally_.add_atoms(atoms_, scattered);
          if (scene_.has_panel_derivative) tally_.end_ray(scene_, frame, ray, centre, layer, ray_.factor * ray_.total);
        }
      });
      settle(scene_, targets_, pixels_, now_, pixels_.live);
    }
    if constexpr (Wanted == Output::curvatures) {
      tally_.store(scene_, targets_, pixels_, structure_);
    } else {
      const Real share = unpolarized * polarized;
      [[maybe_unused]] const Real image = accumulate(pixels_, peak_.is_first, targets_.image, 1, share);
      if constexpr (Wanted == Output::means) tally_.store(scene_, targets_, pixels_, peak_, image);
      if constexpr (Wanted == Output::gradient) {
        tally_.template store<WithAtoms>(scene_, targets_, pixels_, peak_, centre, share, unpolarized, structure_);
      }
    }
  }

 private:
  static constexpr bool has_derivatives = Wanted == Output::gradient || Wanted == Output::curvatures;

  EWALD_INLINE void add_ray(const Band& band, const Vector<Real>& direction) {
    Line line{direction - band.direction, band.inverse_wavelength, scene_.orientation, 0, 0, {}, {}};
    const Real length = sqrt(dot(line.scattered, line.scattered));
    const Real reach = length * band.half_width + band.tilt;
    const Real scattering = length * band.inverse_wavelength;
    const Mask resolved = pixels_.live && !((scattering - reach) * scene_.d_min > 1.0);
    if (!any(resolved)) return;
    if constexpr (Kind == Profile::gaussian) {
      const Mask uneven = (scattering + reach) * scene_.d_min > 1.0 || scene_.stretch * reach > widest_band;
      add_narrow_peaks(band, direction, line, resolved, uneven);
    } else {
      // The ξ of the resolution limit.
      const Real limit = quick_inverse(length * scene_.d_min + 1e-280) - band.inverse_wavelength;
      for (line.angle = 0; line.angle < scene_.angles; ++line.angle) {
        for (line.block = 0; line.block < scene_.blocks; ++line.block, ++line.orientation) {
          if constexpr (Kind == Profile::fringes) {
            add_periodic(band, line, resolved, limit);
          } else {
            add_runs(band, line, resolved, limit);
          }
        }
      }
    }
  }

  /// How a band passes its nearest reflection, for one ray and orientation.
  struct Approach {
    Vector<Real> index, start, slope;
    Real closest;
    Mask together;  // The lanes in which the band may be bright, and can be summed at once.
    Mask apart;     // Those in which each source needs its own look.
  };

  /// Whether a band whose central line comes within √closest of the peak may reach inside √cut.
  EWALD_INLINE Mask reaches(const Band& band, Real closest, Real cut) const {
    return band.is_divergent != 0 ? tube_reaches(closest, scene_.stretch * band.tilt, cut) : closest < cut;
  }

  EWALD_INLINE void add_narrow_peaks(const Band& band, const Vector<Real>& direction, Line& line, Mask resolved,
                                     Mask uneven) {
    // A segment is one long chain of operations. A core overlaps several if no branch stands between them.
    constexpr int batch = lanes == 1 ? 1 : 8;
    for (line.angle = 0; line.angle < scene_.angles; ++line.angle) {
      if ((angles_ & bit_of_angle(line.angle)) == 0) continue;
      line.orientation = scene_.orientation + line.angle * scene_.blocks;
      for (line.block = 0; line.block < scene_.blocks;) {
        const int count = batch == 1 || scene_.blocks - line.block > batch ? batch : scene_.blocks - line.block;
        Approach approach[batch];
        for (int i = 0; i < count; ++i) {
          // A GPU loads a copy in wider pieces.
          std::conditional_t<lanes == 1, const Orientation, const Orientation&> orientation = line.orientation[i];
          const Segment segment = segment_of(scene_, orientation, line.scattered, band.inverse_wavelength);
          const Real closest = closest_approach(segment, band.half_width);
          const Mask apart = resolved && (uneven || may_change_reflection(scene_, segment, band.half_width, band.tilt));
          const Mask together = resolved && !apart && reaches(band, closest, scene_.cut);
          approach[i] = {segment.index,
                         bright_only(together, segment.start),
                         bright_only(together, segment.slope),
                         closest,
                         together,
                         apart};
        }
        for (int i = 0; i < count; ++i, ++line.block, ++line.orientation) {
          if (any(approach[i].together)) add_band(band, approach[i], line);
          if (any(approach[i].apart)) add_sources_apart(band, direction, approach[i].apart, line);
        }
      }
    }
  }

  EWALD_INLINE void add_band(const Band& band, const Approach& approach, Line line) {
    move_to(scene_, targets_, pixels_, now_, approach.index, approach.together);
    const Mask bright = approach.together && reaches(band, approach.closest, now_.cut);
    if (!any(bright)) return;
    line.start = approach.start;
    line.slope = approach.slope;
    const BandSource* const nodes = scene_.source + band.first_node;
    if constexpr (Wanted != Output::curvatures) {
      if (band.is_divergent != 0) {
        const DivergentSums sums = sum_divergent_band<Wanted>(nodes, band.nodes, line.start, line.slope, line.scattered,
                                                              line.orientation->to_peak);
        add(line, sums, sums.total, bright, present_square());
        return;
      }
    }
    Moments sums{};
    add_parallel_band<Kind, Wanted>(scene_, sums, nodes, band.nodes, line.start, line.slope);
    add(line, sums, sums.total, bright, present_square());
  }

  /// Where the band crosses to another reflection or over the resolution limit, each source is a band of its own.
  EWALD_INLINE void add_sources_apart(const Band& band, const Vector<Real>& direction, Mask mask, Line line) {
    for (int s = 0; s < band.count; ++s) {
      const BandSource& source = scene_.source[band.first + s];
      line.scattered = direction - source.direction;
      line.inverse_wavelength = source.inverse_wavelength;
      const Segment segment = segment_of(scene_, *line.orientation, line.scattered, source.inverse_wavelength);
      const double limit = source.inverse_wavelength * scene_.d_min;
      const Mask bright = mask && dot(segment.start, segment.start) < scene_.cut &&
                          !(dot(line.scattered, line.scattered) * (limit * limit) > 1.0);
      if (!any(bright)) continue;
      move_to(scene_, targets_, pixels_, now_, segment.index, bright);
      line.start = bright_only(bright, segment.start);
      line.slope = segment.slope;
      Real height[1] = {-dot(line.start, line.start)};
      powers_of_two<power_degree<Wanted>>(height);
      Moments sums{};
      sums.total = height[0] * source.moments[0];
      sums.of[0] = sums.total;
      sums.wavelength = height[0] * source.weighted_wavelength;
      add(line, sums, sums.total, bright, present_square());
    }
  }

  /// Follows a parallel band from reflection to reflection. The sources that share one are a run.
  EWALD_INLINE void add_runs(const Band& band, Line line, Mask mask, Real limit) {
    const Vector<Real> along = apply(line.orientation->to_index, line.scattered);
    const Vector<Real> position = scaled(along, band.inverse_wavelength);
    const auto sign_of = [](Real rate) { return select(rate < 0.0, -1.0, 1.0); };
    const auto pace_of = [](Real rate) { return quick_inverse(abs(rate) + 1e-280); };
    const Vector<Real> pace{pace_of(along.x), pace_of(along.y), pace_of(along.z)};
    const Vector<Real> sign{sign_of(along.x), sign_of(along.y), sign_of(along.z)};
    line.slope = apply(peak_.shape, along);
    Vector<Real> index = nearest_index(position - scaled(along, band.half_width));
    for (Window run{-HUGE_VAL, 0.0}; any(mask); run.from = run.to) {
      const Vector<Real> offset = position - index;
      const Vector<Real> exit{(0.5 - sign.x * offset.x) * pace.x, (0.5 - sign.y * offset.y) * pace.y,
                              (0.5 - sign.z * offset.z) * pace.z};
      run.to = min(min(exit.x, exit.y), min(exit.z, limit));
      if constexpr (Kind == Profile::halo) {
        add_halo_run(band, line, index, offset, run, mask);
      } else {
        add_gaussian_run(band, line, index, offset, run, mask);
      }
      // The last test ends the walk at indices so large that a step of 1 is lost in them.
      mask = mask && run.to < band.half_width && run.to < limit && abs(index.x) + abs(index.y) + abs(index.z) < 1e15;
      index = {select(exit.x > run.to, index.x, index.x + sign.x), select(exit.y > run.to, index.y, index.y + sign.y),
               select(exit.z > run.to, index.z, index.z + sign.z)};
    }
  }

  struct Span {
    int first, count;
  };

  /// The sources that lie in any lane's run.
  EWALD_INLINE Span sources_in(const Band& band, const Window& run, Mask mask) const {
    const BandSource* const sources = scene_.source + band.first;
    const auto has_begun = [&](double offset) { return any(mask && offset > run.from); };
    const auto has_ended = [&](double offset) { return !any(mask && !(offset > run.to)); };
    const int first = has_begun(-band.half_width) ? 0 : count_before(sources, band.count, has_begun);
    const int end = has_ended(band.half_width) ? count_before(sources, band.count, has_ended) : band.count;
    return {band.first + first, end - first};
  }

  EWALD_INLINE void add_gaussian_run(const Band& band, Line line, const Vector<Real>& index, const Vector<Real>& offset,
                                     const Window& run, Mask mask) {
    const Vector<Real> start = apply(peak_.shape, offset);
    const Real closest =
        closest_approach(start, line.slope, max(run.from, -band.half_width), min(run.to, band.half_width));
    mask = mask && closest < scene_.cut;
    move_to(scene_, targets_, pixels_, now_, index, mask);
    mask = mask && closest < now_.cut;
    if (!any(mask)) return;
    line.start = bright_only(mask, start);
    line.slope = bright_only(mask, line.slope);

    // If the peak is dark wherever the run ends within the band, the whole band's nodes can stand for the run. The
    // margin keeps what four runs add in this way to no more than one dark step.
    const auto is_bright_at = [&](Real place) {
      const Vector<Real> v = line.start + scaled(line.slope, place);
      return dot(v, v) < now_.cut + 2.0;
    };
    Mask by_nodes = mask && every_lane(band.nodes < band.count);
    if (any(by_nodes)) {
      by_nodes = by_nodes && !(run.from > -HUGE_VAL && is_bright_at(run.from)) &&
                 !(run.to < band.half_width && is_bright_at(run.to));
    }
    Moments sums{};
    for (Mask left = mask; any(left);) {  // A GPU's threads go through it once, together, whichever sources they take.
      const bool takes_nodes = any(left && by_nodes);
      const Mask these = takes_nodes ? by_nodes : left;
      const Span span = takes_nodes ? Span{band.first_node, band.nodes} : sources_in(band, run, these);
      const Window window{select(these, takes_nodes ? -HUGE_VAL : run.from, HUGE_VAL), takes_nodes ? HUGE_VAL : run.to};
      add_parallel_band<Kind, Wanted>(scene_, sums, scene_.source + span.first, span.count, line.start, line.slope,
                                      window);
      left = left && !these;
    }
    add(line, sums, sums.total, mask, present_square());
  }

  EWALD_INLINE void add_halo_run(const Band& band, Line line, const Vector<Real>& index, const Vector<Real>& offset,
                                 const Window& run, Mask mask) {
    move_to(scene_, targets_, pixels_, now_, index, mask);
    const Span span = sources_in(band, run, mask);
    const Real x = form_at(peak_.displacement, index);
    Real damping[1] = {max(-std::numbers::log2e * x, -1000.0)};
    powers_of_two<power_degree<Wanted>>(damping);
    const int reach = scene_.stencil;
    const Surroundings around(scene_, index, mask);
    Vector<std::int32_t> shift{};
    for (shift.x = -reach; shift.x <= reach; ++shift.x) {
      for (shift.y = -reach; shift.y <= reach; ++shift.y) {
        for (shift.z = -reach; shift.z <= reach; ++shift.z) {
          const Real square = reach == 0 ? present_square() : around.square(scene_, shift);
          if (reach != 0 && !any(square > 0.0)) continue;
          line.start = apply(peak_.shape, offset - Vector<double>{1.0 * shift.x, 1.0 * shift.y, 1.0 * shift.z});
          Moments sums{};
          add_parallel_band<Kind, Wanted>(scene_, sums, scene_.source + span.first, span.count, line.start, line.slope,
                                          run);
          add(line, sums, sums.total, mask, square, x * damping[0]);
          if constexpr (Wanted == Output::gradient) {
            const Real by_x =
                select(mask, ray_.factor * now_.scale * square * sums.total * (1.0 - x) * damping[0], 0.0);
            add_product(tally_.displacement, scaled(index, by_x), index);
          }
        }
      }
    }
  }

  /// Fringes are the same around every reflection, so the sources need no runs: a lane adds its sums when it moves on.
  EWALD_INLINE void add_periodic(const Band& band, Line line, Mask mask, Real limit) {
    line.slope = apply(line.orientation->to_index, line.scattered);
    const BandSource* const sources = scene_.source + band.first;
    FringeSums sums{};
    for (int s = 0; s < band.count; ++s) {
      const auto offset_now = [&] {
        const Real scale = sources[s].inverse_wavelength;
        const Vector<Real>& h = now_.index;
        return Vector<Real>{mul_add(line.slope.x, scale, -h.x), mul_add(line.slope.y, scale, -h.y),
                            mul_add(line.slope.z, scale, -h.z)};
      };
      Vector<Real> offset = offset_now();
      const Mask moved = !(abs(offset.x) < 0.5 && abs(offset.y) < 0.5 && abs(offset.z) < 0.5);
      if (any(moved)) {
        add(line, sums, sums.moments.total, mask && moved, present_square());
        const Moments& m = sums.moments;
        sums = {{select(moved, 0.0, m.total), {0.0, select(moved, 0.0, m.of[1])}, select(moved, 0.0, m.wavelength)},
                only_in(!moved, sums.pull),
                only_in(!moved, sums.chirp)};
        move_to(scene_, targets_, pixels_, now_, nearest_index(scaled(line.slope, sources[s].inverse_wavelength)),
                moved);
        offset = offset_now();
      }
      add_fringes<Wanted>(sums, scene_.cells, sources[s], offset, !(sources[s].offset > limit));
    }
    add(line, sums, sums.moments.total, mask, present_square());
  }

  /// W of each lane's present reflection.
  EWALD_INLINE Real present_square() {
    if constexpr (WithAtoms) {
      atoms_.update(scene_, now_);
      return atoms_.square;
    } else {
      return now_.square;
    }
  }

  /// Adds sums of t around each lane's present reflection. `height` is the profile's further factor there.
  template <class Sums>
  EWALD_INLINE void add(const Line& line, const Sums& sums, Real total, Mask mask, Real square, Real height = 1.0) {
    const Real unscaled = select(mask, square * height, 0.0);
    const Real strength = unscaled * now_.scale;
    ray_.total = mul_add(strength, total, ray_.total);
    now_.unscaled_sum = mul_add(ray_.factor * unscaled, total, now_.unscaled_sum);
    tally_.add(scene_, peak_, line, now_.index, sums, ray_.factor * strength);
    if constexpr (WithAtoms && Wanted == Output::gradient) {
      atoms_.sums = atoms_.sums + scaled(atoms_.slopes, select(mask, ray_.factor * now_.scale * height * total, 0.0));
    }
    if constexpr (has_derivatives) {
      if (!scene_.has_structure_derivative) return;
      const Real slope = Wanted == Output::curvatures || scene_.has_intensities ? Real(1.0) : 2.0 * sqrt(square);
      structure_ = structure_ + select(mask && is_nominal(scene_, now_.index, nominal_),
                                       ray_.factor * now_.scale * height * slope * total, 0.0);
    }
  }

  const Scene& scene_;
  const Targets& targets_;
  const PixelLanes& pixels_;
  const Peak& peak_;
  Tally<Kind, Wanted>& tally_;
  std::uint32_t angles_ = ~0U;  // As from bright_angles, for the present band.
  Nearest now_;
  std::conditional_t<WithAtoms, AtomTerms, bool> atoms_{};
  Vector<Real> nominal_;
  Real structure_;  // The derivative by amplitude or intensity; for curvatures, by W.

  struct {
    Real factor;  // K P Ω C times the peak's height.
    Real total;   // Σ W z t
  } ray_;
};

/// Sums the Bragg peaks, or with Profile::halo all the haloes.
template <Profile Kind, Output Wanted, bool WithAtoms = false>
EWALD_INLINE void sum_bands(const Scene& scene, const Targets& targets, const PixelLanes& pixels) {
  for (int n = 0; n < (Kind == Profile::halo ? scene.halo_peaks : 1); ++n) {
    Tally<Kind, Wanted> tally{};
    BandWalk<Kind, Wanted, WithAtoms>(scene, targets, pixels, Kind == Profile::halo ? scene.halo_peak[n] : scene.bragg,
                                      tally)
        .run();
  }
}
