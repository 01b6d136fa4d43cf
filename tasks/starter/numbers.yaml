# Model-written tasks. The test suite checks every reference against its tests.
- name: triple
  signature: triple(n)
  does: returns three times n
  example: assert triple(4) == 12
  tests: |
    assert triple(0) == 0
    assert triple(1) == 3
    assert triple(-5) == -15
    assert triple(11) == 33
  reference: |
    def triple(n):
        return 3 * n

- name: hours_to_seconds
  group: time-units
  signature: hours_to_seconds(hours)
  does: returns the number of seconds in the given number of hours
  example: assert hours_to_seconds(2) == 7200
  tests: |
    assert hours_to_seconds(0) == 0
    assert hours_to_seconds(1) == 3600
    assert hours_to_seconds(24) == 86400
    assert hours_to_seconds(5) == 18000
  reference: |
    def hours_to_seconds(hours):
        return hours * 3600

- name: full_weeks
  group: time-units
  signature: full_weeks(days)
  does: returns how many complete weeks fit in the given number of days
  example: assert full_weeks(15) == 2
  tests: |
    assert full_weeks(0) == 0
    assert full_weeks(6) == 0
    assert full_weeks(7) == 1
    assert full_weeks(365) == 52
  reference: |
    def full_weeks(days):
        return days // 7

- name: gap_between
  signature: gap_between(a, b)
  does: returns the absolute difference between the numbers a and b
  example: assert gap_between(3, 10) == 7
  tests: |
    assert gap_between(9, 4) == 5
    assert gap_between(2, 2) == 0
    assert gap_between(-3, 3) == 6
    assert gap_between(-8, -1) == 7
  reference: |
    def gap_between(a, b):
        return abs(a - b)

- name: count_legs
  signature: count_legs(hens, goats)
  does: returns the total number of legs, given that each hen has 2 and each goat has 4
  example: assert count_legs(3, 1) == 10
  tests: |
    assert count_legs(0, 0) == 0
    assert count_legs(5, 0) == 10
    assert count_legs(0, 3) == 12
    assert count_legs(2, 7) == 32
  reference: |
    def count_legs(hens, goats):
        return 2 * hens + 4 * goats

- name: midpoint
  signature: midpoint(a, b)
  does: returns the number halfway between a and b
  example: assert midpoint(2, 8) == 5
  tests: |
    assert midpoint(0, 0) == 0
    assert midpoint(1, 2) == 1.5
    assert midpoint(-4, 4) == 0
    assert midpoint(20, 10) == 15
  reference: |
    def midpoint(a, b):
        return (a + b) / 2

- name: leftover_sweets
  signature: leftover_sweets(sweets, children)
  does: returns the remainder when sweets is divided by children
  example: assert leftover_sweets(14, 4) == 2
  tests: |
    assert leftover_sweets(0, 3) == 0
    assert leftover_sweets(9, 3) == 0
    assert leftover_sweets(3, 5) == 3
    assert leftover_sweets(23, 6) == 5
  reference: |
    def leftover_sweets(sweets, children):
        return sweets % children

- name: flip_sign
  signature: flip_sign(n)
  does: returns n with the opposite sign
  example: assert flip_sign(5) == -5
  tests: |
    assert flip_sign(0) == 0
    assert flip_sign(-3) == 3
    assert flip_sign(12) == -12
    assert flip_sign(-0.5) == 0.5
  reference: |
    def flip_sign(n):
        return -n

- name: order_total
  signature: order_total(price, quantity, shipping)
  does: returns price times quantity, plus shipping
  example: assert order_total(5, 3, 2) == 17
  tests: |
    assert order_total(4, 0, 3) == 3
    assert order_total(10, 2, 0) == 20
    assert order_total(1, 1, 1) == 2
    assert order_total(7, 6, 5) == 47
  reference: |
    def order_total(price, quantity, shipping):
        return price * quantity + shipping

- name: two_to_the
  signature: two_to_the(n)
  does: returns 2 raised to the power n
  example: assert two_to_the(3) == 8
  tests: |
    assert two_to_the(0) == 1
    assert two_to_the(1) == 2
    assert two_to_the(5) == 32
    assert two_to_the(10) == 1024
  reference: |
    def two_to_the(n):
        return 2 ** n

- name: third_angle
  signature: third_angle(a, b)
  does: returns the third angle of a triangle, in degrees, whose other two angles are a and b
  example: assert third_angle(50, 60) == 70
  tests: |
    assert third_angle(60, 60) == 60
    assert third_angle(90, 45) == 45
    assert third_angle(1, 1) == 178
    assert third_angle(100, 79) == 1
  reference: |
    def third_angle(a, b):
        return 180 - a - b

- name: largest_of_four
  signature: largest_of_four(a, b, c, d)
  does: returns the largest of the four numbers
  example: assert largest_of_four(1, 7, 3, 2) == 7
  tests: |
    assert largest_of_four(9, 1, 2, 3) == 9
    assert largest_of_four(1, 2, 3, 4) == 4
    assert largest_of_four(-5, -4, -2, -3) == -2
    assert largest_of_four(0, 6, 6, 0) == 6
  reference: |
    def largest_of_four(a, b, c, d):
        return max(a, b, c, d)

- name: distance_from_origin
  signature: distance_from_origin(x, y)
  does: returns the straight-line distance from the point (0, 0) to the point (x, y)
  example: assert distance_from_origin(3, 4) == 5
  tests: |
    assert distance_from_origin(0, 0) == 0
    assert distance_from_origin(-6, 8) == 10
    assert distance_from_origin(5, 12) == 13
    assert distance_from_origin(0, -7) == 7
  reference: |
    import math

    def distance_from_origin(x, y):
        return math.hypot(x, y)

- name: seating_orders
  signature: seating_orders(n)
  does: returns the number of ways n people can sit in a row, which is n factorial
  example: assert seating_orders(3) == 6
  tests: |
    assert seating_orders(0) == 1
    assert seating_orders(1) == 1
    assert seating_orders(4) == 24
    assert seating_orders(6) == 720
  reference: |
    import math

    def seating_orders(n):
        return math.factorial(n)

- name: boxes_needed
  signature: boxes_needed(items, size)
  does: returns how many boxes, each holding at most size items, are needed to pack all the items
  example: assert boxes_needed(10, 4) == 3
  tests: |
    assert boxes_needed(0, 5) == 0
    assert boxes_needed(8, 4) == 2
    assert boxes_needed(1, 10) == 1
    assert boxes_needed(21, 5) == 5
  reference: |
    import math

    def boxes_needed(items, size):
        return math.ceil(items / size)

- name: digit_length
  signature: digit_length(n)
  does: returns how many decimal digits the integer n has
  example: assert digit_length(-305) == 3
  tests: |
    assert digit_length(0) == 1
    assert digit_length(7) == 1
    assert digit_length(-9) == 1
    assert digit_length(1000) == 4
    assert digit_length(-42) == 2
  reference: |
    def digit_length(n):
        return len(str(abs(n)))

- name: pages_read
  signature: pages_read(first, last)
  does: returns how many pages are read from page first through page last
  example: assert pages_read(3, 7) == 5
  tests: |
    assert pages_read(1, 1) == 1
    assert pages_read(1, 10) == 10
    assert pages_read(20, 21) == 2
    assert pages_read(50, 149) == 100
  reference: |
    def pages_read(first, last):
        return last - first + 1

- name: shift_length
  signature: shift_length(start, end)
  does: returns the hours from start to end, both whole hours on a 24-hour clock, for a shift shorter than a day
  example: assert shift_length(22, 6) == 8
  tests: |
    assert shift_length(9, 17) == 8
    assert shift_length(23, 0) == 1
    assert shift_length(0, 23) == 23
    assert shift_length(18, 4) == 10
  reference: |
    def shift_length(start, end):
        return (end - start) % 24

- name: tens_digit
  signature: tens_digit(n)
  does: returns the digit in the tens place of the integer n
  example: assert tens_digit(-472) == 7
  tests: |
    assert tens_digit(5) == 0
    assert tens_digit(38) == 3
    assert tens_digit(1290) == 9
    assert tens_digit(-15) == 1
  reference: |
    def tens_digit(n):
        return abs(n) // 10 % 10

- name: nearest_ten
  signature: nearest_ten(n)
  does: rounds the non-negative integer n to the nearest multiple of 10, with halves going up
  example: assert nearest_ten(25) == 30
  tests: |
    assert nearest_ten(0) == 0
    assert nearest_ten(14) == 10
    assert nearest_ten(45) == 50
    assert nearest_ten(5) == 10
    assert nearest_ten(98) == 100
  reference: |
    def nearest_ten(n):
        return (n + 5) // 10 * 10

- name: price_after_coupon
  signature: price_after_coupon(price, coupon)
  does: returns price reduced by the amount coupon; a price is never negative
  example: assert price_after_coupon(5, 8) == 0
  tests: |
    assert price_after_coupon(10, 3) == 7
    assert price_after_coupon(4, 4) == 0
    assert price_after_coupon(9, 0) == 9
    assert price_after_coupon(1, 50) == 0
  reference: |
    def price_after_coupon(price, coupon):
        return max(price - coupon, 0)

- name: month_after
  signature: month_after(month, n)
  does: returns the number (1 to 12) of the month that comes n months after month
  example: assert month_after(9, 3) == 12
  tests: |
    assert month_after(1, 0) == 1
    assert month_after(12, 1) == 1
    assert month_after(11, 4) == 3
    assert month_after(6, 18) == 12
  reference: |
    def month_after(month, n):
        return (month + n - 1) % 12 + 1

- name: reduce_ratio
  signature: reduce_ratio(a, b)
  does: returns the ratio of the positive integers a and b in lowest terms, as a tuple
  example: assert reduce_ratio(6, 8) == (3, 4)
  tests: |
    assert reduce_ratio(5, 5) == (1, 1)
    assert reduce_ratio(7, 3) == (7, 3)
    assert reduce_ratio(100, 10) == (10, 1)
    assert reduce_ratio(18, 24) == (3, 4)
  reference: |
    import math

    def reduce_ratio(a, b):
        divisor = math.gcd(a, b)
        return a // divisor, b // divisor

- name: halvings
  signature: halvings(n)
  does: returns how many times the positive integer n can be divided by 2 before it becomes odd
  example: assert halvings(24) == 3
  tests: |
    assert halvings(1) == 0
    assert halvings(7) == 0
    assert halvings(10) == 1
    assert halvings(64) == 6
  reference: |
    def halvings(n):
        count = 0
        while n % 2 == 0:
            n //= 2
            count += 1
        return count

- name: fewest_tokens
  signature: fewest_tokens(amount)
  does: returns the fewest tokens worth 10, 5 and 1 that add up to amount
  example: assert fewest_tokens(27) == 5
  tests: |
    assert fewest_tokens(0) == 0
    assert fewest_tokens(4) == 4
    assert fewest_tokens(15) == 2
    assert fewest_tokens(30) == 3
    assert fewest_tokens(49) == 9
  reference: |
    def fewest_tokens(amount):
        return amount // 10 + amount % 10 // 5 + amount % 5
