// What a kernel is written against.
//
// A kernel is a struct that derives from one of the four skeletons below. Its fields are its
// arguments: i64, u64, real, double, arrays and plain structs of those, and In, Out or InOut
// pointers, which tell the planner what is read and written. Python reads them from the source,
// so declare one type a line, indented by two spaces. An omitted argument is zero or null.
// The members of a struct are given by their own names, after the struct's if that ends in "_".
//
// A method or lambda that takes its index as a template parameter is called with Lanes as well as
// with i64, and so becomes SIMD code on a CPU and 16-byte accesses on a GPU. One that takes an i64
// runs an element at a time, and its kernel should also derive from ByElement.
//
// Before this file, a device defines FN, includes types.h, and provides:
//   Vec<W>, made implicitly from a real, with [], + - * /, and comparisons that give Mask<W> (& | !);
//   select, any, max, min, abs, sqrt, exp and log, for Vec<W> and real alike; tanh and pow for real;
//   load<W>(pointer), store(pointer, Vec<W>), and claim(i64* word, i64 value), an atomic set-if-zero.
#pragma once

namespace cp {

// at(i) for each i below count.
struct Map { i64 count; };

// at(row, col) for each cell of a matrix.
// A kernel may define load_column(col), to load what a column's cells have in common. `at` then gets its
// result in place of col, and a GPU thread calls it once for all its rows.
// Likewise it may define locate_row(row), which a CPU thread calls once for all the row's cells.
struct Grid {
  i64 rows, cols;
  FN i64 locate_row(i64 row) const { return row; }
  template <class I> FN I load_column(I col) const { return col; }
};

// at(row, col, sums) adds a cell's terms to sums[0..K). Then finish(col, const double* totals)
// gets each column's totals. The order of addition is fixed. load_column is as in Grid.
template <int K> struct Sums {
  i64 rows, cols;
  u8* workspace;
  template <class I> FN I load_column(I col) const { return col; }
};

// row(team, row) is run by all threads of a team, which share loops: team.each(n, f) calls f(i),
// and team.sum(n, f) and team.max(n, f) also reduce its results and give the answer to all.
// Writes made in one of these loops are visible in the next. team.leads() is true in one thread.
struct Rows { i64 rows, cols; };

// As in `struct k : Map, ByElement`. A GPU gives such a kernel a thread for each element, not for each
// 16 bytes. It changes speed and nothing else.
struct ByElement {};

template <class E> struct Widened { using type = E; };
template <> struct Widened<bf16> { using type = real; };

template <class E> struct In {
  const E* data;
  FN explicit operator bool() const { return data != nullptr; }
  FN In operator+(i64 shift) const { return {data + shift}; }
  FN typename Widened<E>::type operator[](i64 i) const { return data[i]; }
  template <int W> FN Vec<W> operator[](Lanes<W> i) const { return load<W>(data + i.first); }
};

// Its earlier contents do not matter, though the kernel may read back what it wrote.
template <class E> struct Out {
  E* data;
  FN explicit operator bool() const { return data != nullptr; }
  FN Out operator+(i64 shift) const { return {data + shift}; }
  template <class I> FN auto operator[](I i) const { return In<E>{data}[i]; }
  template <class V> FN void set(i64 i, V value) const { data[i] = E(value); }
  template <int W, class V> FN void set(Lanes<W> i, V value) const { store(data + i.first, Vec<W>(value)); }
  template <class I, class V> FN void add(I i, V value) const { set(i, (*this)[i] + value); }
};

template <class E> using InOut = Out<E>;

// Value<I> is what an array gives for an index of type I.
template <class I> struct ValueOf { using type = real; };
template <int W> struct ValueOf<Lanes<W>> { using type = Vec<W>; };
template <class I> using Value = typename ValueOf<I>::type;

// f(index) for each index in `i`: the way into scalar code, such as a gather.
template <class F> FN real by_lane(i64 i, F f) { return f(i); }
template <int W, class F> FN Vec<W> by_lane(Lanes<W> i, F f) {
  real values[W];
  for (int lane = 0; lane < W; ++lane) values[lane] = f(i.first + lane);
  return load<W>(values);
}

// `value` as it would come back from an array of T.
FN real as_stored(real value) { return T(value); }
template <int W> FN Vec<W> as_stored(Vec<W> value) {
  if constexpr (sizeof(T) == sizeof(real)) return value;
  T values[W];
  store(values, value);
  return load<W>(values);
}

FN i64 first(i64 i) { return i; }
template <int W> FN i64 first(Lanes<W> i) { return i.first; }
FN i64 last(i64 i) { return i; }
template <int W> FN i64 last(Lanes<W> i) { return i.first + W - 1; }

// Which lanes are at index `wanted`.
FN bool is(i64 i, i64 wanted) { return i == wanted; }
template <int W> FN Mask<W> is(Lanes<W> i, i64 wanted) {
  return by_lane(Lanes<W>{0}, [](i64 lane) { return real(lane); }) == real(wanted - i.first);
}

template <int W> FN Vec<W> tanh(Vec<W> x) { return by_lane(Lanes<W>{0}, [&](i64 lane) { return tanh(x[lane]); }); }
template <int W> FN Vec<W> pow(Vec<W> x, real power) {
  return by_lane(Lanes<W>{0}, [&](i64 lane) { return pow(x[lane], power); });
}

template <class V> FN bool all_finite(V x) { return !any(!(x - x == real(0))); }

FN i64 imin(i64 a, i64 b) { return a < b ? a : b; }
FN i64 imax(i64 a, i64 b) { return a > b ? a : b; }

constexpr real kLowest = -3.402823466e38f;
constexpr real kSmallest = 1.175494351e-38f;
constexpr real kPi = real(3.14159265358979323846);

// Records the first failure in the sticky error words. `Trace.error_site` gives both arguments.
FN void fail(InOut<i64> errors, i64 site, i64 value = 0, i64 index = 0) {
  if (claim(errors.data, site)) {
    errors.set(1, value);
    errors.set(2, index);
  }
}

}  // namespace cp
