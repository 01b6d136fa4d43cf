# Model-written tasks. The test suite checks every reference against its tests.
- name: add_to_each
  signature: add_to_each(numbers, amount)
  does: returns a list of the numbers with amount added to each
  example: assert add_to_each([1, 2], 10) == [11, 12]
  tests: |
    assert add_to_each([], 3) == []
    assert add_to_each([5], 0) == [5]
    assert add_to_each([0, -1, 4], 2) == [2, 1, 6]
    assert add_to_each([3, 3], -3) == [0, 0]
  reference: |
    def add_to_each(numbers, amount):
        return [n + amount for n in numbers]

- name: values_above
  signature: values_above(numbers, limit)
  does: returns a list of the numbers that are greater than limit, in their original order
  example: assert values_above([1, 8, 5], 4) == [8, 5]
  tests: |
    assert values_above([], 0) == []
    assert values_above([3, 4], 3) == [4]
    assert values_above([1, 2], 9) == []
    assert values_above([0, -5, -1], -2) == [0, -1]
  reference: |
    def values_above(numbers, limit):
        return [n for n in numbers if n > limit]

- name: count_zeros
  signature: count_zeros(numbers)
  does: returns how many zeros are in the list numbers
  example: assert count_zeros([0, 3, 0]) == 2
  tests: |
    assert count_zeros([]) == 0
    assert count_zeros([1, 10]) == 0
    assert count_zeros([0, 0, 0]) == 3
    assert count_zeros([-1, 0]) == 1
  reference: |
    def count_zeros(numbers):
        return numbers.count(0)

- name: highest_first
  group: descending
  signature: highest_first(scores)
  does: returns a list of the scores sorted from highest to lowest
  example: assert highest_first([2, 9, 4]) == [9, 4, 2]
  tests: |
    assert highest_first([]) == []
    assert highest_first([1]) == [1]
    assert highest_first([3, 5, 3]) == [5, 3, 3]
    assert highest_first([-2, 0, -1]) == [0, -1, -2]
  reference: |
    def highest_first(scores):
        return sorted(scores, reverse=True)

- name: last_item
  group: list-ends
  signature: last_item(items)
  does: returns the last item of the non-empty list items
  example: assert last_item([4, 5, 6]) == 6
  tests: |
    assert last_item([1]) == 1
    assert last_item(["a", "b"]) == "b"
    assert last_item([9, 2, 7, 0]) == 0
    assert last_item([[1], [2]]) == [2]
  reference: |
    def last_item(items):
        return items[-1]

- name: sum_of_ends
  group: list-ends
  signature: sum_of_ends(numbers)
  does: returns the first number plus the last number of a list of at least two numbers
  example: assert sum_of_ends([1, 5, 3]) == 4
  tests: |
    assert sum_of_ends([2, 7]) == 9
    assert sum_of_ends([0, 9, 0]) == 0
    assert sum_of_ends([-1, 4, 4, -2]) == -3
    assert sum_of_ends([10, 1, 2, 5]) == 15
  reference: |
    def sum_of_ends(numbers):
        return numbers[0] + numbers[-1]

- name: join_lists
  signature: join_lists(first, second)
  does: returns one list holding the items of first followed by the items of second
  example: assert join_lists([1], [2, 3]) == [1, 2, 3]
  tests: |
    assert join_lists([], []) == []
    assert join_lists([5], []) == [5]
    assert join_lists([3, 1], [1]) == [3, 1, 1]
    assert join_lists([], ["a"]) == ["a"]
  reference: |
    def join_lists(first, second):
        return first + second

- name: spread
  signature: spread(numbers)
  does: returns the largest number minus the smallest number in the non-empty list numbers
  example: assert spread([4, 9, 2]) == 7
  tests: |
    assert spread([5]) == 0
    assert spread([1, 2, 3]) == 2
    assert spread([-4, 6]) == 10
    assert spread([8, 8, 3, 8]) == 5
  reference: |
    def spread(numbers):
        return max(numbers) - min(numbers)

- name: drop_nones
  signature: drop_nones(items)
  does: returns a list of the items that are not None, in their original order
  example: assert drop_nones([1, None, 2]) == [1, 2]
  tests: |
    assert drop_nones([]) == []
    assert drop_nones([None, None]) == []
    assert drop_nones([0, None, ""]) == [0, ""]
    assert drop_nones(["b", "a"]) == ["b", "a"]
  reference: |
    def drop_nones(items):
        return [item for item in items if item is not None]

- name: as_strings
  signature: as_strings(numbers)
  does: returns a list with each of the numbers converted to a string
  example: assert as_strings([1, 20]) == ["1", "20"]
  tests: |
    assert as_strings([]) == []
    assert as_strings([0]) == ["0"]
    assert as_strings([-3, 4]) == ["-3", "4"]
    assert as_strings([7, 7, 1]) == ["7", "7", "1"]
  reference: |
    def as_strings(numbers):
        return [str(n) for n in numbers]

- name: filled_list
  signature: filled_list(value, size)
  does: returns a list that holds value size times
  example: assert filled_list(7, 3) == [7, 7, 7]
  tests: |
    assert filled_list(1, 0) == []
    assert filled_list("a", 2) == ["a", "a"]
    assert filled_list(0, 1) == [0]
    assert filled_list(2, 4) == [2, 2, 2, 2]
  reference: |
    def filled_list(value, size):
        return [value] * size

- name: total_distance
  signature: total_distance(moves)
  does: returns the sum of the absolute values of the numbers in moves
  example: assert total_distance([3, -4]) == 7
  tests: |
    assert total_distance([]) == 0
    assert total_distance([-2]) == 2
    assert total_distance([1, 2, 3]) == 6
    assert total_distance([-5, 5, 0]) == 10
  reference: |
    def total_distance(moves):
        return sum(abs(move) for move in moves)

- name: count_distinct
  signature: count_distinct(items)
  does: returns how many different values are in the list items
  example: assert count_distinct([1, 2, 1]) == 2
  tests: |
    assert count_distinct([]) == 0
    assert count_distinct([4, 4, 4]) == 1
    assert count_distinct(["a", "b", "c"]) == 3
    assert count_distinct([1, 2, 3, 4, 2]) == 4
  reference: |
    def count_distinct(items):
        return len(set(items))

- name: pair_up
  signature: pair_up(left, right)
  does: returns a list of tuples pairing the items of two equally long lists by position
  example: assert pair_up([1, 2], [3, 4]) == [(1, 3), (2, 4)]
  tests: |
    assert pair_up([], []) == []
    assert pair_up(["a"], [1]) == [("a", 1)]
    assert pair_up([0, 0], [5, 6]) == [(0, 5), (0, 6)]
    assert pair_up([3, 2, 1], [7, 8, 9]) == [(3, 7), (2, 8), (1, 9)]
  reference: |
    def pair_up(left, right):
        return list(zip(left, right))

- name: countdown
  signature: countdown(n)
  does: returns the list of integers counting down from n to 0
  example: assert countdown(3) == [3, 2, 1, 0]
  tests: |
    assert countdown(0) == [0]
    assert countdown(1) == [1, 0]
    assert countdown(2) == [2, 1, 0]
    assert countdown(5) == [5, 4, 3, 2, 1, 0]
  reference: |
    def countdown(n):
        return list(range(n, -1, -1))

- name: runner_up
  group: descending
  signature: runner_up(scores)
  does: returns the second highest score value in a list with at least two different scores
  example: assert runner_up([9, 5, 9]) == 5
  tests: |
    assert runner_up([1, 2]) == 1
    assert runner_up([4, 8, 6]) == 6
    assert runner_up([7, 7, 7, 3, 2]) == 3
    assert runner_up([-1, -5, -1]) == -5
  reference: |
    def runner_up(scores):
        return sorted(set(scores))[-2]

- name: first_visits
  signature: first_visits(places)
  does: returns the list places with each place kept only where it first appears
  example: assert first_visits([3, 1, 3, 2]) == [3, 1, 2]
  tests: |
    assert first_visits([]) == []
    assert first_visits([5, 5]) == [5]
    assert first_visits([2, 1, 2, 1]) == [2, 1]
    assert first_visits(["b", "a", "b"]) == ["b", "a"]
  reference: |
    def first_visits(places):
        return list(dict.fromkeys(places))

- name: place_in_queue
  signature: place_in_queue(queue, name)
  does: returns the place of name in the list queue, where the front is first place, or 0 if name is absent
  example: assert place_in_queue(["a", "b"], "b") == 2
  tests: |
    assert place_in_queue(["a"], "a") == 1
    assert place_in_queue([], "x") == 0
    assert place_in_queue(["p", "q", "r"], "r") == 3
    assert place_in_queue(["p", "q"], "z") == 0
  reference: |
    def place_in_queue(queue, name):
        return queue.index(name) + 1 if name in queue else 0

- name: mean_rating
  signature: mean_rating(ratings)
  does: returns the average of the ratings that were given; None marks a skipped rating, and at least one was given
  example: assert mean_rating([4, None, 2]) == 3
  tests: |
    assert mean_rating([4]) == 4
    assert mean_rating([1, 2]) == 1.5
    assert mean_rating([None, 5]) == 5
    assert mean_rating([0, None, 1]) == 0.5
  reference: |
    def mean_rating(ratings):
        given = [rating for rating in ratings if rating is not None]
        return sum(given) / len(given)

- name: sum_without_extremes
  signature: sum_without_extremes(scores)
  does: returns the sum of a list of at least two scores after dropping one highest and one lowest score
  example: assert sum_without_extremes([5, 1, 5, 2]) == 7
  tests: |
    assert sum_without_extremes([3, 8]) == 0
    assert sum_without_extremes([4, 4, 4]) == 4
    assert sum_without_extremes([9, 1, 6]) == 6
    assert sum_without_extremes([1, 1, 2, 7, 7]) == 10
  reference: |
    def sum_without_extremes(scores):
        return sum(scores) - max(scores) - min(scores)

- name: sort_numerals
  signature: sort_numerals(numerals)
  does: returns the list of digit strings numerals sorted from smallest number to largest
  example: assert sort_numerals(["10", "9"]) == ["9", "10"]
  tests: |
    assert sort_numerals([]) == []
    assert sort_numerals(["3", "1"]) == ["1", "3"]
    assert sort_numerals(["100", "20", "3"]) == ["3", "20", "100"]
    assert sort_numerals(["5", "11", "5"]) == ["5", "5", "11"]
  reference: |
    def sort_numerals(numerals):
        return sorted(numerals, key=int)

- name: daily_changes
  group: running-sums
  signature: daily_changes(readings)
  does: returns a list of how much each reading changed from the one before it
  example: assert daily_changes([5, 8, 6]) == [3, -2]
  tests: |
    assert daily_changes([]) == []
    assert daily_changes([4]) == []
    assert daily_changes([2, 2]) == [0]
    assert daily_changes([9, 4, 5, 1]) == [-5, 1, -4]
  reference: |
    def daily_changes(readings):
        return [b - a for a, b in zip(readings, readings[1:])]

- name: balances
  group: running-sums
  signature: balances(deposits)
  does: returns a list of the account balance after each of the deposits, starting from an empty account
  example: assert balances([5, 2, -3]) == [5, 7, 4]
  tests: |
    assert balances([]) == []
    assert balances([8]) == [8]
    assert balances([1, 1, 1]) == [1, 2, 3]
    assert balances([-2, 0, 6]) == [-2, -2, 4]
  reference: |
    from itertools import accumulate

    def balances(deposits):
        return list(accumulate(deposits))

- name: column_totals
  signature: column_totals(rows)
  does: returns a list of the sum of each column in rows, a non-empty list of equally long lists
  example: assert column_totals([[1, 2], [3, 4]]) == [4, 6]
  tests: |
    assert column_totals([[5]]) == [5]
    assert column_totals([[1, 2, 3]]) == [1, 2, 3]
    assert column_totals([[1], [2], [3]]) == [6]
    assert column_totals([[0, -1], [2, 1]]) == [2, 0]
  reference: |
    def column_totals(rows):
        return [sum(column) for column in zip(*rows)]

- name: match_schedule
  signature: match_schedule(teams)
  does: returns a list of tuples pairing each team with every later team in the list, in order
  example: assert match_schedule([1, 2, 3]) == [(1, 2), (1, 3), (2, 3)]
  tests: |
    assert match_schedule([]) == []
    assert match_schedule([1]) == []
    assert match_schedule(["b", "a"]) == [("b", "a")]
    assert match_schedule([7, 5, 6]) == [(7, 5), (7, 6), (5, 6)]
  reference: |
    from itertools import combinations

    def match_schedule(teams):
        return list(combinations(teams, 2))
