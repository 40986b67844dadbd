// From a Miller index to its row of the reflection table.

EWALD_INLINE Vector<Real> nearest_index(const Vector<Real>& index) {
  return {ceil(index.x - 0.5), ceil(index.y - 0.5), ceil(index.z - 0.5)};
}

EWALD_INLINE Mask differs(const Vector<Real>& a, const Vector<Real>& b) {
  return abs(a.x - b.x) + abs(a.y - b.y) + abs(a.z - b.z) > 0.0;
}

/// Calls visit(index, lanes that hold it) for each distinct index. Neighbouring pixels mostly share theirs, which makes
/// this cheaper than a gather.
template <class F>
EWALD_INLINE void each_distinct(const Vector<Real>& index, Mask mask, const F& visit) {
  const auto whole = [](double value) {  // Far outside any table, and a number whatever came in.
    return static_cast<std::int32_t>(value > -1e6 ? (value < 1e6 ? value : 1e6) : -1e6);
  };
  while (any(mask)) {
    const int first = first_lane(mask);
    const Vector<double> one{lane(index.x, first), lane(index.y, first), lane(index.z, first)};
    const Mask same = lanes == 1 ? mask : mask && !differs(index, lift<Real>(one));
    visit(Vector<std::int32_t>{whole(one.x), whole(one.y), whole(one.z)}, same);
    mask = mask && !same;
  }
}

EWALD_INLINE std::int32_t clamped(std::int32_t index, std::int32_t low, std::int32_t extent) {
  const std::int32_t place = index - low;
  return place < 0 ? 0 : (place < extent ? place : extent - 1);
}

EWALD_INLINE std::int32_t row_at(const Scene& scene, const Vector<std::int32_t>& index) {
  const IndexBox& box = scene.box;
  const std::int32_t line =
      clamped(index.x, box.low.x, box.extent.x) * box.extent.y + clamped(index.y, box.low.y, box.extent.y);
  return scene.row[line * box.extent.z + clamped(index.z, box.low.z, box.extent.z)];
}

/// Looks up the reflections around each lane's, for a stencil.
class Surroundings {
 public:
  EWALD_INLINE Surroundings(const Scene& scene, const Vector<Real>& index, Mask mask) {
    if (scene.stencil == 0) return;
    each_distinct(index, mask, [&](const Vector<std::int32_t>& h, Mask same) {
      centres_[lanes == 1 ? 0 : count_] = {h, same};
      ++count_;
    });
  }

  /// W of the reflection that lies `shift` from each lane's, and 0 outside the mask.
  EWALD_INLINE Real square(const Scene& scene, const Vector<std::int32_t>& shift) const {
    Real squares = 0.0;
    for (int i = 0; i < lanes && i < count_; ++i) {
      squares = select(centres_[i].same, Real(scene.square[row_at(scene, centres_[i].index + shift)]), squares);
    }
    return squares;
  }

 private:
  struct {
    Vector<std::int32_t> index;
    Mask same;
  } centres_[lanes];
  int count_ = 0;
};

EWALD_INLINE double scale_factor_of(const Scene& scene, std::int32_t row, std::int32_t channel) {
  return scene.scale_factor != nullptr && row < scene.box.rows ? scene.scale_factor[channel * scene.box.rows + row] : 1;
}

/// The |v|² beyond which a reflection of this W z is dark.
EWALD_INLINE double cut_for(const Scene& scene, double strength) {
  if (!(scene.depth < HUGE_VAL)) return scene.cut;
  const auto exponent = static_cast<int>((std::bit_cast<std::uint64_t>(strength) >> 52) & 0x7FF) - 1022;
  const double own = exponent + scene.depth;
  return own < scene.cut ? own : scene.cut;
}

/// Each lane's latest reflection in one channel, and the derivative with respect to its scale factor so far.
struct Nearest {
  Vector<Real> index;
  Real row, square, scale, cut;
  Real unscaled_sum;
  std::int32_t channel;
};

/// Its index is neither whole nor near any step's.
EWALD_INLINE Nearest none_nearest(std::int32_t channel) {
  return {{1e15 + 0.5, 0.5, 0.5}, 0.0, 0.0, 0.0, 0.0, 0.0, channel};
}

EWALD_HOST_DEVICE inline void add_to_slot(const Scene& scene, const Targets& targets, std::uint32_t place,
                                          std::int64_t key, double value) {
  ScaleSlot* const slots = targets.slots + std::size_t{place} * scene.scale_slots;
  std::int32_t& used = targets.slots_used[place];
  if (used > scene.scale_slots) return;
  for (std::int32_t i = used; i-- > 0;) {
    if (slots[i].key == key) {
      slots[i].value += value;
      return;
    }
  }
  if (used < scene.scale_slots) slots[used] = {key, value};
  ++used;
}

/// Hands these lanes' sums to their pixels, if the scale gradient is wanted.
EWALD_INLINE void settle(const Scene& scene, const Targets& targets, const PixelLanes& pixels, Nearest& now,
                         Mask mask) {
  if (targets.slots == nullptr) return;
  each_lane(mask && now.row < static_cast<double>(scene.box.rows) && abs(now.unscaled_sum) > 0.0, [&](int i) {
    const std::int64_t key = std::int64_t{now.channel} * scene.box.rows + static_cast<std::int64_t>(lane(now.row, i));
    add_to_slot(scene, targets, pixels.place[i], key, lane(now.unscaled_sum, i));
  });
  now.unscaled_sum = select(mask, Real(0.0), now.unscaled_sum);
}

EWALD_INLINE void move_to(const Scene& scene, const Targets& targets, const PixelLanes& pixels, Nearest& now,
                          const Vector<Real>& index, Mask mask) {
  const Mask moved = mask && differs(index, now.index);
  if (!any(moved)) return;
  settle(scene, targets, pixels, now, moved);
  now.index = {select(moved, index.x, now.index.x), select(moved, index.y, now.index.y),
               select(moved, index.z, now.index.z)};
  each_distinct(index, moved, [&](const Vector<std::int32_t>& one, Mask same) {
    const std::int32_t row = row_at(scene, one);
    const double square = scene.square[row];
    const double scale = scale_factor_of(scene, row, now.channel);
    now.row = select(same, Real(static_cast<double>(row)), now.row);
    now.square = select(same, Real(square), now.square);
    now.scale = select(same, Real(scale), now.scale);
    now.cut = select(same, Real(cut_for(scene, square * scale)), now.cut);
  });
}

EWALD_INLINE Vector<Real> nominal_index(const Scene& scene, const Targets& targets, const PixelLanes& pixels) {
  if (!scene.has_nominal_index) return {0.0, 0.0, 0.0};
  const ListedPixel* const list = scene.list + targets.first_pixel;
  return {from_lanes([&](int i) { return list[pixels.place[i]].h; }),
          from_lanes([&](int i) { return list[pixels.place[i]].k; }),
          from_lanes([&](int i) { return list[pixels.place[i]].l; })};
}

/// The lanes whose step counts towards the derivative by amplitude or intensity.
EWALD_INLINE Mask is_nominal(const Scene& scene, const Vector<Real>& index, const Vector<Real>& nominal) {
  return scene.has_nominal_index ? !differs(index, nominal) : every_lane(true);
}
