<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\Tags;

/**
 * What the request has read so far: tags, and the names of values, which Tagging later turns into tags.
 *
 * Each is kept with the step in which it was last read. A step begins whenever something is looked up in a cache,
 * so that what is then stored there can be given all that was read in between.
 */
final class Page
{
    /** A script that runs for long starts again past this many, and what it has forgotten counts as unknown. */
    private const MAX_ENTRIES = 50000;
    public const TAG = 'tag';

    /** That of the current site's tags. */
    public string $prefix = '';
    /** Only `beginStep` changes it. */
    public int $step = 0;
    /** @var array<string, int> */
    private array $tags = [Tags::ALL => 0];
    /** @var array<string, array<string, int>> By kind and name. The kind has the prefix of its site. */
    private array $reads = [];
    /** @var array<string, array<string, true>> */
    private array $ignored = [];
    /** @var array<string, true> */
    private array $prefixes = [];
    private int $readsSinceCount = 0;

    public function __construct()
    {
        $this->followBlog();
        add_action('switch_blog', [$this, 'followBlog'], 10, 0);
    }

    public function followBlog(): void
    {
        $this->prefix = Tags::prefix();
        $this->prefixes[$this->prefix] = true;
        $this->addShared(Tags::blog(get_current_blog_id()));
    }

    /** @return string[] Those of each site that the request has been in. */
    public function prefixes(): array
    {
        return array_keys($this->prefixes);
    }

    public function add(string ...$tags): void
    {
        foreach ($tags as $tag) {
            $this->tags[$this->prefix . $tag] = $this->step;
        }
    }

    /** @param array<int|string> $names */
    public function addEach(string $kind, array $names): void
    {
        foreach ($names as $name) {
            $this->tags[$this->prefix . $kind . $name] = $this->step;
        }
    }

    /** A tag that is the same on every site of a network. */
    public function addShared(string $tag): void
    {
        $this->tags[$tag] = $this->step;
    }

    /** @param string|string[] $tags Those of the action `selvedge_tag`. */
    public function addOwn($tags): void
    {
        foreach ((array) $tags as $tag) {
            $this->addShared(rawurlencode((string) $tag));
        }
    }

    public function has(string $tag): bool
    {
        return isset($this->tags[$this->prefix . $tag]);
    }

    public function read(string $kind, string $name): void
    {
        $this->reads[$kind][$name] = $this->step;
        if (++$this->readsSinceCount > self::MAX_ENTRIES) {
            $this->limitSize();
        }
    }

    /** @param string[] $names */
    public function readAll(string $kind, array $names): void
    {
        $this->reads[$kind] = array_fill_keys($names, $this->step) + ($this->reads[$kind] ?? []);
    }

    /**
     * For a value that the render itself keeps rewriting, such as a count of views. With its tag, the page would
     * purge itself each time and never be stored.
     */
    public function ignore(string $kind, string $name): void
    {
        if (count($this->ignored[$kind] ?? []) < self::MAX_ENTRIES) {
            $this->ignored[$kind][$name] = true;
        }
    }

    /** @return string[] */
    public function names(string $kind): array
    {
        return array_map('strval', array_keys($this->reads[$kind] ?? []));
    }

    public function beginStep(): int
    {
        return ++$this->step;
    }

    /** @return array<string, string[]> The names that have been read since a step began, by kind, and the tags. */
    public function since(int $step): array
    {
        $found = [];
        foreach ([self::TAG => $this->tags] + $this->reads as $kind => $steps) {
            $steps = $step === 0 ? $steps : array_filter($steps, static fn(int $readIn): bool => $readIn >= $step);
            $steps = isset($this->ignored[$kind]) ? array_diff_key($steps, $this->ignored[$kind]) : $steps;
            $names = [];
            foreach ($steps as $name => $readIn) {
                $names[] = (string) $name;
            }
            $found += $names ? [$kind => $names] : [];
        }
        return $found;
    }

    /** @param array<string, string[]> $reads As `since` gave them, perhaps in another request. */
    public function readAgain(array $reads): void
    {
        foreach ($reads as $kind => $names) {
            foreach ($names as $name) {
                if ($kind === self::TAG) {
                    $this->tags[$name] = $this->step;
                } else {
                    $this->reads[$kind][$name] = $this->step;
                }
            }
        }
    }

    /** @return array<string, string[]> What `readAgain` takes for something that could depend on anything. */
    public static function unknown(): array
    {
        return [self::TAG => [Tags::UNKNOWN]];
    }

    private function limitSize(): void
    {
        $this->readsSinceCount = 0;
        if (count($this->tags) + count($this->reads, COUNT_RECURSIVE) > self::MAX_ENTRIES) {
            $this->reads = [];
            $this->tags = [Tags::ALL => 0, Tags::UNKNOWN => $this->step];
        }
    }
}
