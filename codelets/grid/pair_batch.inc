// The matrix stages on a core: each SIMD lane takes one pair of a group. Include after product_math.inc.

using Tag = op::CappedTag<double, max_lanes>;
using V = op::Vec<Tag>;
constexpr int lanes = op::MaxLanes(Tag{});

HWY_INLINE double* lanes_of(V* vectors) { return reinterpret_cast<double*>(vectors); }

/// Up to one vector of pairs, with their working memory.
class PairBatch {
 public:
  PairBatch(const PairTables& list, const Group& group, int first, const Formula& formula, int added_degree,
            double* scratch)
      : shells(group.shells),
        count(std::min(lanes, group.first_pair + group.pairs - first)),
        pairs(&list.pair(first)),
        list_(list) {
    void* memory = scratch;
    std::size_t room = 2 * sizeof(V);
    tables = {static_cast<V*>(std::align(sizeof(V), sizeof(V), memory, room)), shells.a_max + 1, shells.b_max + 1,
              shells.degree() + formula.degree() + 1};
    polynomial = tables.end();
    moments = polynomial + monomial_count(shells.degree() + added_degree);
    density = moments + monomial_count(shells.degree() + added_degree);
    integrals = density + shells.cartesian_count();

    HWY_ALIGN double values[5][lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      const Pair& pair = pairs[std::min(lane, count - 1)];
      for (int i = 0; i < 3; ++i) values[i][lane] = pair.rab[i];
      values[3][lane] = list.primitives[pair.a].exponent;
      values[4][lane] = list.primitives[pair.b].exponent;
    }
    const V rab[3] = {op::Load(d, values[0]), op::Load(d, values[1]), op::Load(d, values[2])};
    product = make_product(d, op::Load(d, values[3]), op::Load(d, values[4]), rab);
  }

  std::span<const Weight> weights_of(int primitive, int monomials) const {
    const std::int32_t* const starts = list_.starts + list_.primitives[primitive].by_monomial;
    return {list_.weights + starts[0], list_.weights + starts[monomials]};
  }

  /// The Cartesian density of each pair, from the non-zero weights alone.
  void load_density(const double* pab) const {
    std::fill_n(density, shells.cartesian_count(), op::Zero(d));
    const std::ptrdiff_t row_size = shells.b_count() * lanes;
    for (int lane = 0; lane < count; ++lane) {
      const Block block = list_.blocks[pairs[lane].block];
      const std::span<const Weight> of_b = weights_of(pairs[lane].b, shells.b_count());
      for (const Weight& a : weights_of(pairs[lane].a, shells.a_count())) {
        const double* const source = pab + block.offset + std::int64_t{a.function} * block.stride_a;
        double* const row = lanes_of(density) + a.monomial * row_size + lane;
        const double factor = block.multiplicity * a.value;
        for (const Weight& b : of_b) {
          row[b.monomial * lanes] += factor * b.value * source[std::int64_t{b.function} * block.stride_b];
        }
      }
    }
  }

  void fill_tables(const Term& term) const {
    for (int axis = 0; axis < 3; ++axis) {
      const bool plain = term.axis[axis].degree() == 0;
      for (int a = 0; a <= shells.a_max; ++a) {
        V* const first = tables.at(axis, a, 0);
        for (int b = 0; b <= shells.b_max; ++b) {
          V* const out = first + b * tables.width;
          if (!plain) {
            axis_polynomial(d, product.alpha, product.beta, product.pa[axis], product.pb[axis], term.axis[axis], a, b,
                            out);
          } else if (b > 0) {
            multiply_linear(out - tables.width, a + b - 1, product.pb[axis], out);
          } else if (a > 0) {
            multiply_linear(tables.at(axis, a - 1, 0), a - 1, product.pa[axis], out);
          } else {
            out[0] = op::Set(d, 1.0);
          }
        }
      }
    }
  }

  /// Adds one term of the density to the polynomial, after fill_tables. Elements with the same powers of y and z first
  /// make a line along x, and those with the same powers of z a plane. High shells then take far fewer products.
  void expand(const Term& term) const {
    const V factor = op::Mul(product.prefactor, op::Set(d, term.factor));
    V plane[triangle_count(max_degree)];
    for (int az = 0; az <= shells.a_max; ++az) {
      for (int bz = 0; bz <= shells.b_max; ++bz) {
        const int degree = plane_degree(term, az, bz);
        for (int k = 0; k < triangle_count(degree); ++k) plane[k] = op::Zero(d);
        for (int ay = 0; ay + az <= shells.a_max; ++ay) {
          for (int by = 0; by + bz <= shells.b_max; ++by) expand_line(term, {ay, az, by, bz}, plane);
        }
        for (int z = 0; z <= az + bz + term.axis[2].degree(); ++z) {
          const V weight = op::Mul(tables.at(2, az, bz)[z], factor);
          for_each_in_plane(degree, z, [&](int k, int index) HWY_ATTR {
            polynomial[index] = op::MulAdd(plane[k], weight, polynomial[index]);
          });
        }
      }
    }
  }

  /// The transpose of expand: adds one term to the Cartesian integrals, from the degree `a_min` of a on.
  void contract(const Term& term, int a_min) const {
    const V factor = op::Mul(product.prefactor, op::Set(d, term.factor));
    V plane[triangle_count(max_degree)];
    for (int az = 0; az <= shells.a_max; ++az) {
      for (int bz = 0; bz <= shells.b_max; ++bz) {
        const int degree = plane_degree(term, az, bz);
        for (int k = 0; k < triangle_count(degree); ++k) plane[k] = op::Zero(d);
        for (int z = 0; z <= az + bz + term.axis[2].degree(); ++z) {
          const V weight = op::Mul(tables.at(2, az, bz)[z], factor);
          for_each_in_plane(
              degree, z, [&](int k, int index) HWY_ATTR { plane[k] = op::MulAdd(moments[index], weight, plane[k]); });
        }
        for (int ay = 0; ay + az <= shells.a_max; ++ay) {
          for (int by = 0; by + bz <= shells.b_max; ++by) contract_line(term, {ay, az, by, bz}, a_min, plane);
        }
      }
    }
  }

  static constexpr Tag d{};
  const Shells shells;
  const int count;
  const Pair* const pairs;
  Product<V> product;
  AxisTables<V> tables;
  V* polynomial;
  V* moments;
  V* density;
  V* integrals;

 private:
  /// The powers of y and z that the elements of a line share.
  struct Line {
    int ay, az, by, bz;
  };

  int plane_degree(const Term& term, int az, int bz) const {
    return shells.degree() - az - bz + term.axis[0].degree() + term.axis[1].degree();
  }
  int line_degree(const Term& term, Line line) const {
    return shells.degree() - line.ay - line.az - line.by - line.bz + term.axis[0].degree();
  }

  /// Calls visit(index in the plane, index in the polynomial) for the powers of x and y, beside this one of z.
  template <class Visit>
  static HWY_INLINE void for_each_in_plane(int degree, int z, Visit visit) {
    for (int sum = 0, k = 0; sum <= degree; ++sum) {
      for (int y = 0, index = monomial_index(sum, 0, z); y <= sum; ++y, index += y + z) visit(k++, index);
    }
  }

  /// Calls visit(index in the Cartesian matrix, polynomial along x, its degree).
  template <class Visit>
  HWY_INLINE void for_each_in_line(const Term& term, Line line, int a_min, Visit visit) const {
    const int a_rest = line.ay + line.az, b_rest = line.by + line.bz;
    for (int ax = std::max(a_min - a_rest, 0); ax + a_rest <= shells.a_max; ++ax) {
      const int row = monomial_index(ax, line.ay, line.az) * shells.b_count();
      for (int bx = std::max(shells.b_min - b_rest, 0); bx + b_rest <= shells.b_max; ++bx) {
        visit(row + monomial_index(bx, line.by, line.bz), tables.at(0, ax, bx), ax + bx + term.axis[0].degree());
      }
    }
  }

  HWY_INLINE void expand_line(const Term& term, Line line, V* plane) const {
    const int degree = line_degree(term, line);
    V sums[max_degree + 1];
    for (int x = 0; x <= degree; ++x) sums[x] = op::Zero(d);
    for_each_in_line(term, line, shells.a_min, [&](int element, const V* along_x, int own) HWY_ATTR {
      const V weight = density[element];
      for (int x = 0; x <= own; ++x) sums[x] = op::MulAdd(along_x[x], weight, sums[x]);
    });
    for (int y = 0; y <= line.ay + line.by + term.axis[1].degree(); ++y) {
      const V weight = tables.at(1, line.ay, line.by)[y];
      for (int x = 0, k = triangle_index(0, y); x <= degree; ++x, k += x + y) {
        plane[k] = op::MulAdd(sums[x], weight, plane[k]);
      }
    }
  }

  HWY_INLINE void contract_line(const Term& term, Line line, int a_min, const V* plane) const {
    const V* const along_y = tables.at(1, line.ay, line.by);
    const int y_degree = line.ay + line.by + term.axis[1].degree();
    V sums[max_degree + 1];
    for (int x = 0; x <= line_degree(term, line); ++x) {
      V sum = op::Zero(d);
      for (int y = 0, k = triangle_index(x, 0); y <= y_degree; ++y, k += x + y + 1) {
        sum = op::MulAdd(along_y[y], plane[k], sum);
      }
      sums[x] = sum;
    }
    for_each_in_line(term, line, a_min, [&](int element, const V* along_x, int own) HWY_ATTR {
      V sum = integrals[element];
      for (int x = 0; x <= own; ++x) sum = op::MulAdd(along_x[x], sums[x], sum);
      integrals[element] = sum;
    });
  }

  const PairTables& list_;
};
