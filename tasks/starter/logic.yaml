# Model-written tasks. The test suite checks every reference against its tests.
- name: can_vote
  signature: can_vote(age)
  does: returns whether age is at least 18
  example: assert can_vote(30) == True
  tests: |
    assert can_vote(18) == True
    assert can_vote(17) == False
    assert can_vote(0) == False
    assert can_vote(99) == True
  reference: |
    def can_vote(age):
        return age >= 18

- name: battery_status
  signature: battery_status(level)
  does: returns "low" if level is below 20 and "ok" otherwise
  example: assert battery_status(5) == "low"
  tests: |
    assert battery_status(0) == "low"
    assert battery_status(19) == "low"
    assert battery_status(20) == "ok"
    assert battery_status(100) == "ok"
  reference: |
    def battery_status(level):
        return "low" if level < 20 else "ok"

- name: is_weekend
  signature: is_weekend(day)
  does: returns whether the string day is "Sat" or "Sun"
  example: assert is_weekend("Sat") == True
  tests: |
    assert is_weekend("Sun") == True
    assert is_weekend("Mon") == False
    assert is_weekend("Fri") == False
    assert is_weekend("") == False
  reference: |
    def is_weekend(day):
        return day in ("Sat", "Sun")

- name: is_percentage
  group: in-range
  signature: is_percentage(n)
  does: returns whether n is between 0 and 100, both included
  example: assert is_percentage(40) == True
  tests: |
    assert is_percentage(0) == True
    assert is_percentage(100) == True
    assert is_percentage(-1) == False
    assert is_percentage(101) == False
  reference: |
    def is_percentage(n):
        return 0 <= n <= 100

- name: is_whole_dozens
  signature: is_whole_dozens(n)
  does: returns whether the integer n is a multiple of 12
  example: assert is_whole_dozens(24) == True
  tests: |
    assert is_whole_dozens(0) == True
    assert is_whole_dozens(12) == True
    assert is_whole_dozens(6) == False
    assert is_whole_dozens(25) == False
  reference: |
    def is_whole_dozens(n):
        return n % 12 == 0

- name: all_three_equal
  signature: all_three_equal(a, b, c)
  does: returns whether a, b and c are all equal
  example: assert all_three_equal(2, 2, 2) == True
  tests: |
    assert all_three_equal(1, 1, 2) == False
    assert all_three_equal(1, 2, 1) == False
    assert all_three_equal(2, 1, 1) == False
    assert all_three_equal("x", "x", "x") == True
  reference: |
    def all_three_equal(a, b, c):
        return a == b == c

- name: any_overdrawn
  group: any-all
  signature: any_overdrawn(accounts)
  does: returns whether any number in the list accounts is negative
  example: assert any_overdrawn([4, -1]) == True
  tests: |
    assert any_overdrawn([]) == False
    assert any_overdrawn([0, 3]) == False
    assert any_overdrawn([-2]) == True
    assert any_overdrawn([5, 6, -7]) == True
  reference: |
    def any_overdrawn(accounts):
        return any(amount < 0 for amount in accounts)

- name: all_fit
  group: any-all
  signature: all_fit(weights, limit)
  does: returns whether every number in the list weights is at most limit
  example: assert all_fit([2, 3], 5) == True
  tests: |
    assert all_fit([], 1) == True
    assert all_fit([5, 5], 5) == True
    assert all_fit([1, 6], 5) == False
    assert all_fit([9], 8) == False
  reference: |
    def all_fit(weights, limit):
        return all(weight <= limit for weight in weights)

- name: delivery_fee
  signature: delivery_fee(total)
  does: returns 0 if total is 50 or more, and 5 otherwise
  example: assert delivery_fee(20) == 5
  tests: |
    assert delivery_fee(50) == 0
    assert delivery_fee(49) == 5
    assert delivery_fee(0) == 5
    assert delivery_fee(120) == 0
  reference: |
    def delivery_fee(total):
        return 0 if total >= 50 else 5

- name: match_points
  group: three-way
  signature: match_points(scored, conceded)
  does: returns 3 if scored is greater than conceded, 1 if they are equal and 0 otherwise
  example: assert match_points(2, 1) == 3
  tests: |
    assert match_points(0, 0) == 1
    assert match_points(1, 4) == 0
    assert match_points(5, 0) == 3
    assert match_points(3, 3) == 1
  reference: |
    def match_points(scored, conceded):
        if scored > conceded:
            return 3
        return 1 if scored == conceded else 0

- name: trend
  group: three-way
  signature: trend(before, after)
  does: returns "up" if after is greater than before, "down" if it is smaller and "flat" if they are equal
  example: assert trend(1, 4) == "up"
  tests: |
    assert trend(4, 1) == "down"
    assert trend(2, 2) == "flat"
    assert trend(-3, -1) == "up"
    assert trend(0, -1) == "down"
  reference: |
    def trend(before, after):
        if after == before:
            return "flat"
        return "up" if after > before else "down"

- name: may_ride
  signature: may_ride(height, with_adult)
  does: returns whether height is at least 120 or the boolean with_adult is True
  example: assert may_ride(130, False) == True
  tests: |
    assert may_ride(120, False) == True
    assert may_ride(119, False) == False
    assert may_ride(90, True) == True
    assert may_ride(150, True) == True
  reference: |
    def may_ride(height, with_adult):
        return height >= 120 or with_adult

- name: adds_up
  signature: adds_up(a, b, total)
  does: returns whether a plus b equals total
  example: assert adds_up(2, 3, 5) == True
  tests: |
    assert adds_up(0, 0, 0) == True
    assert adds_up(2, 2, 5) == False
    assert adds_up(-1, 4, 3) == True
    assert adds_up(5, 3, 2) == False
  reference: |
    def adds_up(a, b, total):
        return a + b == total

- name: value_or_fallback
  signature: value_or_fallback(value, fallback)
  does: returns value, or fallback if value is None
  example: assert value_or_fallback(0, 5) == 0
  tests: |
    assert value_or_fallback(None, 5) == 5
    assert value_or_fallback("", "x") == ""
    assert value_or_fallback(3, 4) == 3
    assert value_or_fallback([], [1]) == []
  reference: |
    def value_or_fallback(value, fallback):
        return fallback if value is None else value

- name: lies_between
  group: in-range
  signature: lies_between(x, a, b)
  does: returns whether x lies between the two bounds a and b, both included, whichever is larger
  example: assert lies_between(5, 9, 1) == True
  tests: |
    assert lies_between(5, 1, 9) == True
    assert lies_between(0, 1, 9) == False
    assert lies_between(2, 7, 2) == True
    assert lies_between(8, 7, 2) == False
  reference: |
    def lies_between(x, a, b):
        return min(a, b) <= x <= max(a, b)

- name: exactly_one
  signature: exactly_one(flags)
  does: returns whether exactly one of the booleans in the list flags is True
  example: assert exactly_one([True, True]) == False
  tests: |
    assert exactly_one([]) == False
    assert exactly_one([True]) == True
    assert exactly_one([False, True, False]) == True
    assert exactly_one([False, False]) == False
    assert exactly_one([True, True, True]) == False
  reference: |
    def exactly_one(flags):
        return sum(flags) == 1

- name: keeps_rising
  signature: keeps_rising(numbers)
  does: returns whether each number in the list is higher than the one before it
  example: assert keeps_rising([1, 2, 2]) == False
  tests: |
    assert keeps_rising([]) == True
    assert keeps_rising([4]) == True
    assert keeps_rising([1, 3, 8]) == True
    assert keeps_rising([5, 5]) == False
    assert keeps_rising([1, 4, 3]) == False
  reference: |
    def keeps_rising(numbers):
        return all(a < b for a, b in zip(numbers, numbers[1:]))

- name: photo_fits
  signature: photo_fits(width, height, frame_width, frame_height)
  does: returns whether a photo is no larger than the frame in both directions, either as it is or turned by 90 degrees
  example: assert photo_fits(2, 5, 6, 3) == True
  tests: |
    assert photo_fits(2, 2, 2, 2) == True
    assert photo_fits(4, 4, 6, 3) == False
    assert photo_fits(7, 1, 1, 7) == True
    assert photo_fits(1, 8, 7, 7) == False
  reference: |
    def photo_fits(width, height, frame_width, frame_height):
        upright = width <= frame_width and height <= frame_height
        turned = height <= frame_width and width <= frame_height
        return upright or turned

- name: has_majority
  signature: has_majority(votes)
  does: returns whether the True values form a strict majority of the list of booleans votes
  example: assert has_majority([True, False]) == False
  tests: |
    assert has_majority([]) == False
    assert has_majority([True]) == True
    assert has_majority([True, False, True]) == True
    assert has_majority([True, True, False, False]) == False
    assert has_majority([False, False, True]) == False
  reference: |
    def has_majority(votes):
        return 2 * sum(votes) > len(votes)

- name: means_yes
  signature: means_yes(answer)
  does: returns whether answer is "y" or "yes", however it is capitalised or padded with spaces
  example: assert means_yes(" Yes") == True
  tests: |
    assert means_yes("y") == True
    assert means_yes("YES  ") == True
    assert means_yes("no") == False
    assert means_yes("") == False
    assert means_yes("yesterday") == False
  reference: |
    def means_yes(answer):
        return answer.strip().lower() in ("y", "yes")

- name: twelve_hour
  signature: twelve_hour(hour)
  does: returns the number a 12-hour clock shows for hour, which is from 0 to 23
  example: assert twelve_hour(0) == 12
  tests: |
    assert twelve_hour(12) == 12
    assert twelve_hour(1) == 1
    assert twelve_hour(13) == 1
    assert twelve_hour(23) == 11
  reference: |
    def twelve_hour(hour):
        return hour % 12 or 12

- name: meetings_clash
  signature: meetings_clash(first, second)
  does: returns whether two meetings, each a (start, end) tuple, overlap; one may start just as the other ends without clashing
  example: assert meetings_clash((1, 4), (3, 6)) == True
  tests: |
    assert meetings_clash((1, 2), (2, 3)) == False
    assert meetings_clash((5, 7), (1, 3)) == False
    assert meetings_clash((1, 9), (3, 4)) == True
    assert meetings_clash((4, 8), (2, 5)) == True
    assert meetings_clash((3, 5), (1, 3)) == False
  reference: |
    def meetings_clash(first, second):
        return first[0] < second[1] and second[0] < first[1]

- name: is_knight_move
  signature: is_knight_move(start, end)
  does: returns whether a chess knight can go from the (x, y) square start to the square end in one move
  example: assert is_knight_move((0, 0), (1, 2)) == True
  tests: |
    assert is_knight_move((4, 4), (2, 3)) == True
    assert is_knight_move((0, 0), (0, 3)) == False
    assert is_knight_move((1, 1), (2, 2)) == False
    assert is_knight_move((3, 3), (3, 3)) == False
    assert is_knight_move((5, 2), (4, 4)) == True
  reference: |
    def is_knight_move(start, end):
        return abs((start[0] - end[0]) * (start[1] - end[1])) == 2

- name: is_newer_version
  signature: is_newer_version(a, b)
  does: returns whether version a is later than version b, both strings of two integers separated by a dot
  example: assert is_newer_version("1.10", "1.9") == True
  tests: |
    assert is_newer_version("2.0", "1.9") == True
    assert is_newer_version("1.2", "1.2") == False
    assert is_newer_version("1.2", "1.11") == False
    assert is_newer_version("10.0", "9.5") == True
  reference: |
    def is_newer_version(a, b):
        return [int(part) for part in a.split(".")] > [int(part) for part in b.split(".")]

- name: turn_right
  signature: turn_right(heading, turns)
  does: returns the compass heading ("N", "E", "S" or "W") after making the given number of clockwise quarter turns from heading
  example: assert turn_right("W", 2) == "E"
  tests: |
    assert turn_right("N", 0) == "N"
    assert turn_right("N", 1) == "E"
    assert turn_right("W", 1) == "N"
    assert turn_right("E", 5) == "S"
    assert turn_right("S", 4) == "S"
  reference: |
    def turn_right(heading, turns):
        return "NESW"[("NESW".index(heading) + turns) % 4]
