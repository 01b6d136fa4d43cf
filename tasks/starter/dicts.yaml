# Model-written tasks. The test suite checks every reference against its tests.
- name: total_stock
  signature: total_stock(stock)
  does: returns the sum of the values in the dict stock
  example: 'assert total_stock({"a": 2, "b": 3}) == 5'
  tests: |
    assert total_stock({}) == 0
    assert total_stock({"x": 7}) == 7
    assert total_stock({"a": 1, "b": 1, "c": 1}) == 3
    assert total_stock({1: 10, 2: 0}) == 10
  reference: |
    def total_stock(stock):
        return sum(stock.values())

- name: sorted_keys
  group: sorted-views
  signature: sorted_keys(table)
  does: returns a sorted list of the keys of the dict table
  example: 'assert sorted_keys({"b": 1, "a": 2}) == ["a", "b"]'
  tests: |
    assert sorted_keys({}) == []
    assert sorted_keys({"x": 0}) == ["x"]
    assert sorted_keys({3: 1, 1: 2, 2: 3}) == [1, 2, 3]
    assert sorted_keys({"z": 1, "m": 1}) == ["m", "z"]
  reference: |
    def sorted_keys(table):
        return sorted(table)

- name: sorted_values
  group: sorted-views
  signature: sorted_values(table)
  does: returns a sorted list of the values of the dict table
  example: 'assert sorted_values({"a": 5, "b": 2}) == [2, 5]'
  tests: |
    assert sorted_values({}) == []
    assert sorted_values({"x": 0}) == [0]
    assert sorted_values({"a": 3, "b": 1, "c": 3}) == [1, 3, 3]
    assert sorted_values({1: "z", 2: "m"}) == ["m", "z"]
  reference: |
    def sorted_values(table):
        return sorted(table.values())

- name: stock_of
  group: lookup-default
  signature: stock_of(stock, item)
  does: returns the value for item in the dict stock, or 0 if item is missing
  example: 'assert stock_of({"pen": 4}, "pen") == 4'
  tests: |
    assert stock_of({}, "pen") == 0
    assert stock_of({"a": 1}, "b") == 0
    assert stock_of({"a": 1, "b": 9}, "b") == 9
    assert stock_of({"c": 2}, "c") == 2
  reference: |
    def stock_of(stock, item):
        return stock.get(item, 0)

- name: has_setting
  group: membership
  signature: has_setting(settings, name)
  does: returns whether name is a key of the dict settings
  example: 'assert has_setting({"a": 1}, "a") == True'
  tests: |
    assert has_setting({}, "a") == False
    assert has_setting({"a": 0}, "a") == True
    assert has_setting({"a": "b"}, "b") == False
    assert has_setting({"x": 1, "y": None}, "y") == True
  reference: |
    def has_setting(settings, name):
        return name in settings

- name: has_value
  group: membership
  signature: has_value(table, value)
  does: returns whether value is one of the values of the dict table
  example: 'assert has_value({"a": 1}, 1) == True'
  tests: |
    assert has_value({}, 1) == False
    assert has_value({"a": 1}, "a") == False
    assert has_value({"a": 2, "b": 0}, 0) == True
    assert has_value({"a": 2}, 3) == False
  reference: |
    def has_value(table, value):
        return value in table.values()

- name: make_point
  signature: make_point(x, y)
  does: returns a dict that holds x under the key "x" and y under the key "y"
  example: 'assert make_point(1, 2) == {"x": 1, "y": 2}'
  tests: |
    assert make_point(0, 0) == {"x": 0, "y": 0}
    assert make_point(-1, 5) == {"x": -1, "y": 5}
    assert make_point(9, 3) == {"x": 9, "y": 3}
    assert make_point(0.5, 4) == {"x": 0.5, "y": 4}
  reference: |
    def make_point(x, y):
        return {"x": x, "y": y}

- name: double_values
  signature: double_values(recipe)
  does: returns a dict with the same keys as the dict recipe and every value doubled
  example: 'assert double_values({"egg": 3}) == {"egg": 6}'
  tests: |
    assert double_values({}) == {}
    assert double_values({"a": 0}) == {"a": 0}
    assert double_values({"a": 1, "b": 5}) == {"a": 2, "b": 10}
    assert double_values({"x": 0.5}) == {"x": 1}
  reference: |
    def double_values(recipe):
        return {key: value * 2 for key, value in recipe.items()}

- name: make_record
  signature: make_record(fields, values)
  does: returns a dict mapping each item of fields to the item at the same position in values, an equally long list
  example: 'assert make_record(["a", "b"], [1, 2]) == {"a": 1, "b": 2}'
  tests: |
    assert make_record([], []) == {}
    assert make_record(["x"], [0]) == {"x": 0}
    assert make_record(["b", "a"], [7, 7]) == {"b": 7, "a": 7}
    assert make_record([1, 2], ["p", "q"]) == {1: "p", 2: "q"}
  reference: |
    def make_record(fields, values):
        return dict(zip(fields, values))

- name: flip_mapping
  signature: flip_mapping(table)
  does: returns a dict with the keys and values of table swapped; the values are all different
  example: 'assert flip_mapping({"a": 1}) == {1: "a"}'
  tests: |
    assert flip_mapping({}) == {}
    assert flip_mapping({"x": "y"}) == {"y": "x"}
    assert flip_mapping({1: 2, 2: 3}) == {2: 1, 3: 2}
    assert flip_mapping({"a": 0, "b": 5}) == {0: "a", 5: "b"}
  reference: |
    def flip_mapping(table):
        return {value: key for key, value in table.items()}

- name: zero_scores
  signature: zero_scores(players)
  does: returns a dict mapping each name in the list players to 0
  example: 'assert zero_scores(["al", "bo"]) == {"al": 0, "bo": 0}'
  tests: |
    assert zero_scores([]) == {}
    assert zero_scores(["x"]) == {"x": 0}
    assert zero_scores(["a", "a"]) == {"a": 0}
    assert zero_scores(["p", "q", "r"]) == {"p": 0, "q": 0, "r": 0}
  reference: |
    def zero_scores(players):
        return {player: 0 for player in players}

- name: highest_price
  group: dict-extremes
  signature: highest_price(prices)
  does: returns the largest value in the non-empty dict prices
  example: 'assert highest_price({"a": 3, "b": 8}) == 8'
  tests: |
    assert highest_price({"x": 1}) == 1
    assert highest_price({"a": 9, "z": 2}) == 9
    assert highest_price({"a": 0, "b": 0}) == 0
    assert highest_price({"a": 4, "b": 6, "c": 5}) == 6
  reference: |
    def highest_price(prices):
        return max(prices.values())

- name: names_of
  signature: names_of(people)
  does: returns a list of the "name" value of each dict in the list people
  example: 'assert names_of([{"name": "Al"}]) == ["Al"]'
  tests: |
    assert names_of([]) == []
    assert names_of([{"name": "Jo"}, {"name": "Bo"}]) == ["Jo", "Bo"]
    assert names_of([{"age": 3, "name": "Cy"}]) == ["Cy"]
    assert names_of([{"name": "A"}, {"name": "A"}]) == ["A", "A"]
  reference: |
    def names_of(people):
        return [person["name"] for person in people]

- name: tally
  signature: tally(votes)
  does: returns a dict mapping each item in the list votes to the number of times it occurs
  example: 'assert tally(["a", "b", "a"]) == {"a": 2, "b": 1}'
  tests: |
    assert tally([]) == {}
    assert tally(["x"]) == {"x": 1}
    assert tally([1, 1, 1]) == {1: 3}
    assert tally(["n", "y", "y", "n"]) == {"n": 2, "y": 2}
  reference: |
    from collections import Counter

    def tally(votes):
        return dict(Counter(votes))

- name: cheapest_item
  group: dict-extremes
  signature: cheapest_item(prices)
  does: returns the key with the lowest value in the non-empty dict prices, taking the alphabetically first on a tie
  example: 'assert cheapest_item({"b": 1, "a": 1}) == "a"'
  tests: |
    assert cheapest_item({"x": 5}) == "x"
    assert cheapest_item({"a": 9, "b": 2}) == "b"
    assert cheapest_item({"z": 3, "m": 3, "a": 4}) == "m"
    assert cheapest_item({"c": 0, "d": 0}) == "c"
  reference: |
    def cheapest_item(prices):
        return min(sorted(prices), key=prices.get)

- name: combine_stock
  group: merging
  signature: combine_stock(first, second)
  does: returns one dict with the total count of each item across the dicts first and second
  example: 'assert combine_stock({"a": 1}, {"a": 2}) == {"a": 3}'
  tests: |
    assert combine_stock({}, {}) == {}
    assert combine_stock({"a": 1}, {"b": 2}) == {"a": 1, "b": 2}
    assert combine_stock({"a": 4, "b": 1}, {"b": 5}) == {"a": 4, "b": 6}
    assert combine_stock({}, {"c": 7}) == {"c": 7}
  reference: |
    def combine_stock(first, second):
        return {item: first.get(item, 0) + second.get(item, 0) for item in {**first, **second}}

- name: fill_defaults
  group: merging
  signature: fill_defaults(options, defaults)
  does: returns a dict with the entries of options, completed with entries from the dict defaults
  example: 'assert fill_defaults({"a": 1}, {"a": 0, "b": 2}) == {"a": 1, "b": 2}'
  tests: |
    assert fill_defaults({}, {}) == {}
    assert fill_defaults({}, {"x": 1}) == {"x": 1}
    assert fill_defaults({"x": 0}, {"x": 5}) == {"x": 0}
    assert fill_defaults({"p": 1}, {"q": 2}) == {"p": 1, "q": 2}
  reference: |
    def fill_defaults(options, defaults):
        return {**defaults, **options}

- name: pick_fields
  signature: pick_fields(record, fields)
  does: returns a dict of the entries of record whose keys are in the list fields
  example: 'assert pick_fields({"a": 1, "b": 2}, ["a", "z"]) == {"a": 1}'
  tests: |
    assert pick_fields({}, ["a"]) == {}
    assert pick_fields({"a": 1}, []) == {}
    assert pick_fields({"a": 0, "b": 2}, ["b", "a"]) == {"a": 0, "b": 2}
    assert pick_fields({"x": 3, "y": 4}, ["q", "y"]) == {"y": 4}
  reference: |
    def pick_fields(record, fields):
        return {key: value for key, value in record.items() if key in fields}

- name: translate_all
  group: lookup-default
  signature: translate_all(words, glossary)
  does: returns the list words with each word that the dict glossary knows replaced by its translation
  example: 'assert translate_all(["un", "x"], {"un": "one"}) == ["one", "x"]'
  tests: |
    assert translate_all([], {"a": "b"}) == []
    assert translate_all(["a"], {}) == ["a"]
    assert translate_all(["a", "a"], {"a": "b"}) == ["b", "b"]
    assert translate_all(["a", "b", "c"], {"a": "b", "b": "a"}) == ["b", "a", "c"]
  reference: |
    def translate_all(words, glossary):
        return [glossary.get(word, word) for word in words]

- name: first_positions
  signature: first_positions(items)
  does: returns a dict mapping each value in the list items to the index where it first appears
  example: 'assert first_positions(["a", "b", "a"]) == {"a": 0, "b": 1}'
  tests: |
    assert first_positions([]) == {}
    assert first_positions(["x"]) == {"x": 0}
    assert first_positions([7, 7, 7]) == {7: 0}
    assert first_positions([5, 5, 6, 6]) == {5: 0, 6: 2}
  reference: |
    def first_positions(items):
        return {item: items.index(item) for item in items}

- name: passing_students
  signature: passing_students(marks)
  does: returns a sorted list of the keys of the dict marks whose value reaches the pass mark of 50
  example: 'assert passing_students({"b": 50, "a": 70}) == ["a", "b"]'
  tests: |
    assert passing_students({}) == []
    assert passing_students({"a": 49}) == []
    assert passing_students({"x": 50}) == ["x"]
    assert passing_students({"z": 90, "m": 10, "c": 51}) == ["c", "z"]
  reference: |
    def passing_students(marks):
        return sorted(name for name, mark in marks.items() if mark >= 50)

- name: group_by_initial
  group: grouping
  signature: group_by_initial(names)
  does: returns a dict mapping each first letter to the list of names that start with it, in their original order
  example: 'assert group_by_initial(["al", "bo", "ann"]) == {"a": ["al", "ann"], "b": ["bo"]}'
  tests: |
    assert group_by_initial([]) == {}
    assert group_by_initial(["x"]) == {"x": ["x"]}
    assert group_by_initial(["cy", "cal"]) == {"c": ["cy", "cal"]}
    assert group_by_initial(["jo", "ed", "jo"]) == {"j": ["jo", "jo"], "e": ["ed"]}
  reference: |
    def group_by_initial(names):
        groups = {}
        for name in names:
            groups.setdefault(name[0], []).append(name)
        return groups

- name: spending_by_person
  group: grouping
  signature: spending_by_person(payments)
  does: returns a dict of the total paid by each name, given a list of (name, amount) tuples
  example: 'assert spending_by_person([("a", 2), ("a", 3)]) == {"a": 5}'
  tests: |
    assert spending_by_person([]) == {}
    assert spending_by_person([("x", 0)]) == {"x": 0}
    assert spending_by_person([("a", 1), ("b", 2), ("a", 4)]) == {"a": 5, "b": 2}
    assert spending_by_person([("c", 3), ("c", 3)]) == {"c": 6}
  reference: |
    def spending_by_person(payments):
        totals = {}
        for name, amount in payments:
            totals[name] = totals.get(name, 0) + amount
        return totals

- name: follow_path
  signature: follow_path(tree, path)
  does: returns the value reached in the nested dict tree by following path, a string of existing keys separated by dots
  example: 'assert follow_path({"a": {"b": 1}}, "a.b") == 1'
  tests: |
    assert follow_path({"x": 5}, "x") == 5
    assert follow_path({"a": {"b": 2}}, "a") == {"b": 2}
    assert follow_path({"a": {"b": {"c": 0}}}, "a.b.c") == 0
    assert follow_path({"id": 1, "db": {"id": 7}}, "db.id") == 7
  reference: |
    def follow_path(tree, path):
        for key in path.split("."):
            tree = tree[key]
        return tree

- name: shopping_list
  signature: shopping_list(needed, pantry)
  does: returns a dict of how much more of each item in needed must be bought, given the amounts in pantry; omit items with enough
  example: 'assert shopping_list({"a": 3, "b": 1}, {"a": 1, "b": 4}) == {"a": 2}'
  tests: |
    assert shopping_list({}, {"a": 1}) == {}
    assert shopping_list({"a": 2}, {}) == {"a": 2}
    assert shopping_list({"a": 2}, {"a": 2}) == {}
    assert shopping_list({"x": 5, "y": 1}, {"x": 4, "z": 9}) == {"x": 1, "y": 1}
  reference: |
    from collections import Counter

    def shopping_list(needed, pantry):
        return dict(Counter(needed) - Counter(pantry))
