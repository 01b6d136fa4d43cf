# Model-written tasks. The test suite checks every reference against its tests.
- name: shout
  signature: shout(text)
  does: returns text in upper case with one exclamation mark added at the end
  example: assert shout("hey") == "HEY!"
  tests: |
    assert shout("") == "!"
    assert shout("Go on") == "GO ON!"
    assert shout("OK") == "OK!"
    assert shout("a1") == "A1!"
  reference: |
    def shout(text):
        return text.upper() + "!"

- name: in_brackets
  signature: in_brackets(text)
  does: returns text wrapped in square brackets
  example: assert in_brackets("a") == "[a]"
  tests: |
    assert in_brackets("") == "[]"
    assert in_brackets("to do") == "[to do]"
    assert in_brackets("12") == "[12]"
    assert in_brackets(" x") == "[ x]"
  reference: |
    def in_brackets(text):
        return "[" + text + "]"

- name: first_three
  group: string-ends
  signature: first_three(text)
  does: returns the first three characters of text, or all of it if it is shorter
  example: assert first_three("planet") == "pla"
  tests: |
    assert first_three("") == ""
    assert first_three("ox") == "ox"
    assert first_three("sun") == "sun"
    assert first_three("a b c") == "a b"
  reference: |
    def first_three(text):
        return text[:3]

- name: repeat_string
  signature: repeat_string(text, times)
  does: returns text repeated the given number of times
  example: assert repeat_string("ab", 3) == "ababab"
  tests: |
    assert repeat_string("x", 0) == ""
    assert repeat_string("", 4) == ""
    assert repeat_string("hi", 1) == "hi"
    assert repeat_string("-", 5) == "-----"
  reference: |
    def repeat_string(text, times):
        return text * times

- name: slashes_to_dots
  signature: slashes_to_dots(text)
  does: returns text with every "/" replaced by "."
  example: assert slashes_to_dots("a/b") == "a.b"
  tests: |
    assert slashes_to_dots("") == ""
    assert slashes_to_dots("abc") == "abc"
    assert slashes_to_dots("1/2/3") == "1.2.3"
    assert slashes_to_dots("//.") == "..."
  reference: |
    def slashes_to_dots(text):
        return text.replace("/", ".")

- name: count_commas
  signature: count_commas(text)
  does: returns how many commas are in text
  example: assert count_commas("a,b,c") == 2
  tests: |
    assert count_commas("") == 0
    assert count_commas("a.b") == 0
    assert count_commas(",,,") == 3
    assert count_commas("yes, no") == 1
  reference: |
    def count_commas(text):
        return text.count(",")

- name: trim_whitespace
  signature: trim_whitespace(text)
  does: returns text without its leading and trailing whitespace
  example: assert trim_whitespace(" hi ") == "hi"
  tests: |
    assert trim_whitespace("") == ""
    assert trim_whitespace("   ") == ""
    assert trim_whitespace(" a b") == "a b"
    assert trim_whitespace("x\t\n") == "x"
  reference: |
    def trim_whitespace(text):
        return text.strip()

- name: is_python_file
  group: affix-checks
  signature: is_python_file(name)
  does: returns whether the string name ends with ".py"
  example: assert is_python_file("app.py") == True
  tests: |
    assert is_python_file("happy") == False
    assert is_python_file("a.pyc") == False
    assert is_python_file("") == False
    assert is_python_file("x.y.py") == True
  reference: |
    def is_python_file(name):
        return name.endswith(".py")

- name: is_hashtag
  group: affix-checks
  signature: is_hashtag(word)
  does: returns whether the string word starts with "#"
  example: assert is_hashtag("#fun") == True
  tests: |
    assert is_hashtag("fun") == False
    assert is_hashtag("") == False
    assert is_hashtag("c#") == False
    assert is_hashtag("#") == True
  reference: |
    def is_hashtag(word):
        return word.startswith("#")

- name: combined_length
  signature: combined_length(a, b)
  does: returns the total number of characters in the strings a and b
  example: assert combined_length("ab", "cde") == 5
  tests: |
    assert combined_length("", "") == 0
    assert combined_length("x", "") == 1
    assert combined_length("aa", "aa") == 4
    assert combined_length("a b", "cdef") == 7
  reference: |
    def combined_length(a, b):
        return len(a) + len(b)

- name: drop_first_char
  group: string-ends
  signature: drop_first_char(text)
  does: returns text without its first character; an empty string stays empty
  example: assert drop_first_char("stop") == "top"
  tests: |
    assert drop_first_char("") == ""
    assert drop_first_char("a") == ""
    assert drop_first_char("aab") == "ab"
    assert drop_first_char(" x y") == "x y"
  reference: |
    def drop_first_char(text):
        return text[1:]

- name: make_address
  signature: make_address(user, domain)
  does: returns user and domain joined by an "@" sign
  example: assert make_address("jo", "x.org") == "jo@x.org"
  tests: |
    assert make_address("a", "b") == "a@b"
    assert make_address("Al", "home") == "Al@home"
    assert make_address("", "net") == "@net"
    assert make_address("a.b", "c.d") == "a.b@c.d"
  reference: |
    def make_address(user, domain):
        return user + "@" + domain

- name: mask_all
  group: masking
  signature: mask_all(secret)
  does: returns a string of asterisks as long as secret
  example: assert mask_all("abc") == "***"
  tests: |
    assert mask_all("") == ""
    assert mask_all("x") == "*"
    assert mask_all("a b c") == "*****"
    assert mask_all("1111") == "****"
  reference: |
    def mask_all(secret):
        return "*" * len(secret)

- name: same_ignoring_case
  signature: same_ignoring_case(a, b)
  does: returns whether the strings a and b are equal when case is ignored
  example: assert same_ignoring_case("Hi", "hI") == True
  tests: |
    assert same_ignoring_case("", "") == True
    assert same_ignoring_case("cat", "cut") == False
    assert same_ignoring_case("ABC", "abc") == True
    assert same_ignoring_case("a", "aa") == False
  reference: |
    def same_ignoring_case(a, b):
        return a.lower() == b.lower()

- name: upper_first
  signature: upper_first(text)
  does: returns text with its first character, if any, in upper case
  example: assert upper_first("myURL") == "MyURL"
  tests: |
    assert upper_first("") == ""
    assert upper_first("a") == "A"
    assert upper_first("in NYC") == "In NYC"
    assert upper_first("1st") == "1st"
  reference: |
    def upper_first(text):
        return text[:1].upper() + text[1:]

- name: last_chars
  group: string-ends
  signature: last_chars(text, n)
  does: returns the last n characters of text, or all of it if it is shorter
  example: assert last_chars("abc", 0) == ""
  tests: |
    assert last_chars("planet", 3) == "net"
    assert last_chars("hi", 5) == "hi"
    assert last_chars("", 2) == ""
    assert last_chars("xy", 0) == ""
  reference: |
    def last_chars(text, n):
        return text[-n:] if n else ""

- name: file_extension
  signature: file_extension(name)
  does: returns the part of the file name after its last dot, or "" if name has no dot
  example: assert file_extension("README") == ""
  tests: |
    assert file_extension("notes.txt") == "txt"
    assert file_extension("Makefile") == ""
    assert file_extension("v1.2.zip") == "zip"
    assert file_extension("") == ""
  reference: |
    def file_extension(name):
        return name.rsplit(".", 1)[1] if "." in name else ""

- name: count_letter
  signature: count_letter(text, letter)
  does: returns how many times letter occurs in text, in either case
  example: assert count_letter("Anna", "a") == 2
  tests: |
    assert count_letter("", "x") == 0
    assert count_letter("bob", "B") == 2
    assert count_letter("EeE", "e") == 3
    assert count_letter("cat", "z") == 0
  reference: |
    def count_letter(text, letter):
        return text.lower().count(letter.lower())

- name: drop_zero_padding
  signature: drop_zero_padding(digits)
  does: removes the leading zeros from a non-empty string of digits, so that the result still spells the same number
  example: assert drop_zero_padding("000") == "0"
  tests: |
    assert drop_zero_padding("007") == "7"
    assert drop_zero_padding("100") == "100"
    assert drop_zero_padding("0") == "0"
    assert drop_zero_padding("0205") == "205"
  reference: |
    def drop_zero_padding(digits):
        return digits.lstrip("0") or "0"

- name: without_ending
  signature: without_ending(text, ending)
  does: returns text with ending removed once from its end, or unchanged if it does not end that way
  example: assert without_ending("miss", "s") == "mis"
  tests: |
    assert without_ending("singing", "ing") == "sing"
    assert without_ending("cat", "dog") == "cat"
    assert without_ending("abc", "") == "abc"
    assert without_ending("abab", "ab") == "ab"
  reference: |
    def without_ending(text, ending):
        return text.removesuffix(ending)

- name: shift_letter
  signature: shift_letter(letter, steps)
  does: returns the lower-case letter that comes steps places after letter, treating the alphabet as a circle
  example: assert shift_letter("y", 3) == "b"
  tests: |
    assert shift_letter("a", 1) == "b"
    assert shift_letter("m", 0) == "m"
    assert shift_letter("z", 1) == "a"
    assert shift_letter("c", 26) == "c"
    assert shift_letter("x", 2) == "z"
  reference: |
    def shift_letter(letter, steps):
        return chr((ord(letter) - ord("a") + steps) % 26 + ord("a"))

- name: mask_card
  group: masking
  signature: mask_card(number)
  does: returns the string number with every character except the last four replaced by "*"
  example: assert mask_card("123456") == "**3456"
  tests: |
    assert mask_card("") == ""
    assert mask_card("123") == "123"
    assert mask_card("1234") == "1234"
    assert mask_card("111111111") == "*****1111"
  reference: |
    def mask_card(number):
        return "*" * (len(number) - 4) + number[-4:]

- name: longest_streak
  signature: longest_streak(text)
  does: returns the length of the longest run of one repeated character in text, or 0 if text is empty
  example: assert longest_streak("abbbca") == 3
  tests: |
    assert longest_streak("") == 0
    assert longest_streak("x") == 1
    assert longest_streak("ababa") == 1
    assert longest_streak("aabaaaa") == 4
  reference: |
    from itertools import groupby

    def longest_streak(text):
        return max((len(list(run)) for _, run in groupby(text)), default=0)

- name: dash_pairs
  signature: dash_pairs(text)
  does: splits text into pieces of two characters, the last possibly shorter, and joins them with "-"
  example: assert dash_pairs("abcde") == "ab-cd-e"
  tests: |
    assert dash_pairs("") == ""
    assert dash_pairs("a") == "a"
    assert dash_pairs("ab") == "ab"
    assert dash_pairs("123456") == "12-34-56"
  reference: |
    def dash_pairs(text):
        return "-".join(text[i:i + 2] for i in range(0, len(text), 2))

- name: mismatch_positions
  signature: mismatch_positions(a, b)
  does: returns the list of indexes at which the equally long strings a and b differ
  example: assert mismatch_positions("cart", "cost") == [1, 2]
  tests: |
    assert mismatch_positions("", "") == []
    assert mismatch_positions("same", "same") == []
    assert mismatch_positions("ab", "ba") == [0, 1]
    assert mismatch_positions("aaa", "aab") == [2]
  reference: |
    def mismatch_positions(a, b):
        return [i for i in range(len(a)) if a[i] != b[i]]
