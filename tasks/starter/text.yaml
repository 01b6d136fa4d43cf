# Model-written tasks. The test suite checks every reference against its tests.
- name: welcome
  signature: welcome(name)
  does: returns the greeting "Welcome, <name>!" for the given name
  example: assert welcome("Ada") == "Welcome, Ada!"
  tests: |
    assert welcome("Bo") == "Welcome, Bo!"
    assert welcome("jo") == "Welcome, jo!"
    assert welcome("Li Na") == "Welcome, Li Na!"
    assert welcome("") == "Welcome, !"
  reference: |
    def welcome(name):
        return f"Welcome, {name}!"

- name: word_total
  signature: word_total(text)
  does: returns how many whitespace-separated words are in text
  example: assert word_total("one two three") == 3
  tests: |
    assert word_total("") == 0
    assert word_total("hi") == 1
    assert word_total(" a  b ") == 2
    assert word_total("a\nb c\td") == 4
  reference: |
    def word_total(text):
        return len(text.split())

- name: opening_word
  group: word-ends
  signature: opening_word(text)
  does: returns the first whitespace-separated word of text, which has at least one word
  example: assert opening_word("good day") == "good"
  tests: |
    assert opening_word("solo") == "solo"
    assert opening_word("  a b") == "a"
    assert opening_word("Up we go") == "Up"
    assert opening_word("x\ny") == "x"
  reference: |
    def opening_word(text):
        return text.split()[0]

- name: closing_word
  group: word-ends
  signature: closing_word(text)
  does: returns the last whitespace-separated word of text, which has at least one word
  example: assert closing_word("good day") == "day"
  tests: |
    assert closing_word("solo") == "solo"
    assert closing_word("a b  ") == "b"
    assert closing_word("Up we go") == "go"
    assert closing_word("x\ny") == "y"
  reference: |
    def closing_word(text):
        return text.split()[-1]

- name: breadcrumb
  group: joining
  signature: breadcrumb(parts)
  does: returns the strings in the list parts joined with " > "
  example: assert breadcrumb(["a", "b"]) == "a > b"
  tests: |
    assert breadcrumb([]) == ""
    assert breadcrumb(["home"]) == "home"
    assert breadcrumb(["x", "y", "z"]) == "x > y > z"
    assert breadcrumb(["my docs", "tax"]) == "my docs > tax"
  reference: |
    def breadcrumb(parts):
        return " > ".join(parts)

- name: split_on_pipes
  group: splitting
  signature: split_on_pipes(line)
  does: returns the list of pieces made by splitting line at every "|"
  example: assert split_on_pipes("a|b") == ["a", "b"]
  tests: |
    assert split_on_pipes("x") == ["x"]
    assert split_on_pipes("1|2|3") == ["1", "2", "3"]
    assert split_on_pipes("a||b") == ["a", "", "b"]
    assert split_on_pipes("a b|c") == ["a b", "c"]
  reference: |
    def split_on_pipes(line):
        return line.split("|")

- name: sizes_of_words
  signature: sizes_of_words(text)
  does: returns a list of the lengths of the whitespace-separated words in text
  example: assert sizes_of_words("to the sea") == [2, 3, 3]
  tests: |
    assert sizes_of_words("") == []
    assert sizes_of_words("a") == [1]
    assert sizes_of_words("four  by") == [4, 2]
    assert sizes_of_words(" hello me ") == [5, 2]
  reference: |
    def sizes_of_words(text):
        return [len(word) for word in text.split()]

- name: alphabetical_words
  signature: alphabetical_words(text)
  does: returns a sorted list of the whitespace-separated words in the lower-case string text
  example: assert alphabetical_words("pear fig") == ["fig", "pear"]
  tests: |
    assert alphabetical_words("") == []
    assert alphabetical_words("one") == ["one"]
    assert alphabetical_words("b a b") == ["a", "b", "b"]
    assert alphabetical_words("ox  ant zebra") == ["ant", "ox", "zebra"]
  reference: |
    def alphabetical_words(text):
        return sorted(text.split())

- name: make_tag
  signature: make_tag(tag, content)
  does: returns content between an opening and a closing HTML tag named tag
  example: assert make_tag("b", "hi") == "<b>hi</b>"
  tests: |
    assert make_tag("p", "") == "<p></p>"
    assert make_tag("em", "a b") == "<em>a b</em>"
    assert make_tag("h1", "Top") == "<h1>Top</h1>"
    assert make_tag("i", "x") == "<i>x</i>"
  reference: |
    def make_tag(tag, content):
        return f"<{tag}>{content}</{tag}>"

- name: page_label
  signature: page_label(page, total)
  does: returns the string "Page <page> of <total>" for the two integers
  example: assert page_label(2, 9) == "Page 2 of 9"
  tests: |
    assert page_label(1, 1) == "Page 1 of 1"
    assert page_label(10, 12) == "Page 10 of 12"
    assert page_label(3, 100) == "Page 3 of 100"
    assert page_label(7, 8) == "Page 7 of 8"
  reference: |
    def page_label(page, total):
        return f"Page {page} of {total}"

- name: bullet_points
  group: list-markers
  signature: bullet_points(items)
  does: returns a list of the strings in items, each with "- " put in front
  example: assert bullet_points(["a", "b"]) == ["- a", "- b"]
  tests: |
    assert bullet_points([]) == []
    assert bullet_points(["milk"]) == ["- milk"]
    assert bullet_points([""]) == ["- "]
    assert bullet_points(["z", "go on"]) == ["- z", "- go on"]
  reference: |
    def bullet_points(items):
        return ["- " + item for item in items]

- name: redact
  signature: redact(text, secret)
  does: returns text with every occurrence of the non-empty string secret replaced by "???"
  example: assert redact("pin 12", "12") == "pin ???"
  tests: |
    assert redact("", "x") == ""
    assert redact("abc", "z") == "abc"
    assert redact("a b a", "a") == "??? b ???"
    assert redact("mykey", "key") == "my???"
  reference: |
    def redact(text, secret):
        return text.replace(secret, "???")

- name: mentions_error
  signature: mentions_error(line)
  does: returns whether line contains "error" in any mix of upper and lower case
  example: assert mentions_error("An Error") == True
  tests: |
    assert mentions_error("") == False
    assert mentions_error("all fine") == False
    assert mentions_error("ERROR: disk") == True
    assert mentions_error("2 errors") == True
    assert mentions_error("err or") == False
  reference: |
    def mentions_error(line):
        return "error" in line.lower()

- name: numbers_in
  signature: numbers_in(text)
  does: returns a list of every run of digits in text, as strings
  example: assert numbers_in("a12 b3") == ["12", "3"]
  tests: |
    assert numbers_in("") == []
    assert numbers_in("none") == []
    assert numbers_in("007") == ["007"]
    assert numbers_in("1x22y333") == ["1", "22", "333"]
  reference: |
    import re

    def numbers_in(text):
        return re.findall(r"\d+", text)

- name: count_word
  signature: count_word(text, word)
  does: returns how many of the whitespace-separated words in text are word
  example: assert count_word("cat cats cat", "cat") == 2
  tests: |
    assert count_word("", "a") == 0
    assert count_word("banana", "a") == 0
    assert count_word("no no no", "no") == 3
    assert count_word("in the inn", "in") == 1
  reference: |
    def count_word(text, word):
        return text.split().count(word)

- name: acronym
  signature: acronym(phrase)
  does: returns the acronym made of the capitalised first letters of the words in phrase
  example: assert acronym("read only memory") == "ROM"
  tests: |
    assert acronym("") == ""
    assert acronym("x") == "X"
    assert acronym("Big  red bus") == "BRB"
    assert acronym("New York") == "NY"
  reference: |
    def acronym(phrase):
        return "".join(word[0].upper() for word in phrase.split())

- name: count_label
  signature: count_label(n, noun)
  does: returns n and noun separated by a space, with "s" added to noun when English needs a plural
  example: assert count_label(0, "cat") == "0 cats"
  tests: |
    assert count_label(1, "cat") == "1 cat"
    assert count_label(2, "dog") == "2 dogs"
    assert count_label(0, "file") == "0 files"
    assert count_label(21, "day") == "21 days"
  reference: |
    def count_label(n, noun):
        return f"{n} {noun}" if n == 1 else f"{n} {noun}s"

- name: parse_setting
  group: splitting
  signature: parse_setting(line)
  does: returns the (key, value) tuple of strings for a line of the form key=value, where the key contains no "="
  example: assert parse_setting("a=b=c") == ("a", "b=c")
  tests: |
    assert parse_setting("x=1") == ("x", "1")
    assert parse_setting("k=") == ("k", "")
    assert parse_setting("eq===") == ("eq", "==")
    assert parse_setting("q=n=2") == ("q", "n=2")
  reference: |
    def parse_setting(line):
        key, value = line.split("=", 1)
        return key, value

- name: track_length
  signature: track_length(seconds)
  does: returns a whole number of seconds as a string in the form m:ss
  example: assert track_length(65) == "1:05"
  tests: |
    assert track_length(0) == "0:00"
    assert track_length(59) == "0:59"
    assert track_length(600) == "10:00"
    assert track_length(754) == "12:34"
  reference: |
    def track_length(seconds):
        return f"{seconds // 60}:{seconds % 60:02d}"

- name: numbered_steps
  group: list-markers
  signature: numbered_steps(steps)
  does: returns a list of the strings in steps, each with its step number, a full stop and a space put in front
  example: assert numbered_steps(["mix", "bake"]) == ["1. mix", "2. bake"]
  tests: |
    assert numbered_steps([]) == []
    assert numbered_steps(["go"]) == ["1. go"]
    assert numbered_steps(["a", "a"]) == ["1. a", "2. a"]
    assert numbered_steps(["z", "y", "x"]) == ["1. z", "2. y", "3. x"]
  reference: |
    def numbered_steps(steps):
        return [f"{number}. {step}" for number, step in enumerate(steps, 1)]

- name: shorten
  signature: shorten(text, limit)
  does: returns text if it has at most limit characters, and otherwise cuts it and adds "..." to make limit characters; limit is at least 3
  example: assert shorten("abcdefgh", 5) == "ab..."
  tests: |
    assert shorten("", 3) == ""
    assert shorten("abcde", 5) == "abcde"
    assert shorten("abcd", 3) == "..."
    assert shorten("hello world", 8) == "hello..."
  reference: |
    def shorten(text, limit):
        return text if len(text) <= limit else text[:limit - 3] + "..."

- name: slugify
  signature: slugify(title)
  does: returns the runs of ASCII letters and digits in title, in lower case and joined with "-"
  example: assert slugify("Hi, big World!") == "hi-big-world"
  tests: |
    assert slugify("") == ""
    assert slugify("Top 10") == "top-10"
    assert slugify(" a -- b ") == "a-b"
    assert slugify("and/or") == "and-or"
  reference: |
    import re

    def slugify(title):
        return "-".join(re.findall(r"[a-z0-9]+", title.lower()))

- name: spoken_list
  group: joining
  signature: spoken_list(names)
  does: joins the non-empty list names with ", ", except that the last two are joined with " and "
  example: assert spoken_list(["a", "b", "c"]) == "a, b and c"
  tests: |
    assert spoken_list(["x"]) == "x"
    assert spoken_list(["x", "y"]) == "x and y"
    assert spoken_list(["a", "b", "c", "d"]) == "a, b, c and d"
    assert spoken_list(["jo", "jo", "jo"]) == "jo, jo and jo"
  reference: |
    def spoken_list(names):
        if len(names) == 1:
            return names[0]
        return ", ".join(names[:-1]) + " and " + names[-1]

- name: placeholders
  signature: placeholders(template)
  does: returns a list of the names written between curly braces in template, in order
  example: assert placeholders("{a} or {b}") == ["a", "b"]
  tests: |
    assert placeholders("") == []
    assert placeholders("plain") == []
    assert placeholders("Hi {name}!") == ["name"]
    assert placeholders("{x}{y}{x}") == ["x", "y", "x"]
  reference: |
    import re

    def placeholders(template):
        return re.findall(r"\{(.+?)\}", template)

- name: strip_comment_lines
  signature: strip_comment_lines(source)
  does: returns source without the lines whose first character is "#", with the remaining lines joined by newlines
  example: assert strip_comment_lines("a\n#b\nc") == "a\nc"
  tests: |
    assert strip_comment_lines("") == ""
    assert strip_comment_lines("#only") == ""
    assert strip_comment_lines("x #y") == "x #y"
    assert strip_comment_lines("#a\nb\n\nc\n#d") == "b\n\nc"
  reference: |
    def strip_comment_lines(source):
        return "\n".join(line for line in source.split("\n") if not line.startswith("#"))
