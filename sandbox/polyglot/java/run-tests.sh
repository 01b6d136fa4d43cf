#!/bin/sh
# Runs the tests of the exercise in this folder. Status 97 means that it does not build.
jars=$(cd /usr/share/java && ls "$PWD"/junit-jupiter*.jar "$PWD"/junit-platform*.jar "$PWD"/opentest4j*.jar \
    "$PWD"/open-test-reporting*.jar "$PWD"/apiguardian*.jar "$PWD"/picocli*.jar "$PWD"/univocity*.jar \
    "$PWD"/assertj-core*.jar "$PWD"/byte-buddy*.jar "$PWD"/rxjava*.jar "$PWD"/reactive-streams*.jar \
    "$PWD"/json-latest.jar 2> /dev/null | tr '\n' :)
classes=/tmp/classes
rm -rf $classes
find src -name '*.java' -exec javac -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -proc:none -nowarn -d $classes -cp "$jars" {} + || exit 97
exec java -XX:+UseSerialGC -cp "$classes:$jars" org.junit.platform.console.ConsoleLauncher --scan-class-path $classes \
    --include-classname '.*' --fail-if-no-tests --disable-banner --disable-ansi-colors --details summary
