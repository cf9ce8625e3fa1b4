// Which elements of a matrix of T are positive, a bit for each.
//
// A byte holds the signs of 16 bytes of elements, which is what a GPU thread takes at a time. Rows must be
// a multiple of 16 bytes long: then one thread has all of a byte, and meets its elements in order.
#pragma once

constexpr int kSignsPerByte = 16 / sizeof(T);

// 1 where the element is positive, otherwise 0.
FN real read_signs(In<u8> signs, i64 i) { return signs[i / kSignsPerByte] >> i % kSignsPerByte & 1; }

template <int W> FN Vec<W> read_signs(In<u8> signs, Lanes<W> i) {
  if constexpr (W != kSignsPerByte) return by_lane(i, [&](i64 each) { return read_signs(signs, each); });
  const u32 bits = signs[i64(u64(i.first) / W)];
  return by_lane(Lanes<W>{0}, [&](i64 lane) { return bits >> lane & 1 ? real(1) : real(0); });
}

FN void write_signs(Out<u8> signs, i64 i, real value) {
  const i64 byte = i / kSignsPerByte, bit = i % kSignsPerByte;
  signs.set(byte, (bit ? signs[byte] : 0) | (value > 0) << bit);
}

template <int W> FN void write_signs(Out<u8> signs, Lanes<W> i, Vec<W> values) {
  if constexpr (W == kSignsPerByte) {
    u32 bits = 0;
    for (int lane = 0; lane < W; ++lane) bits |= u32(values[lane] > 0) << lane;
    signs.set(i64(u64(i.first) / W), bits);
  } else {
    for (int lane = 0; lane < W; ++lane) write_signs(signs, i.first + lane, values[lane]);
  }
}
