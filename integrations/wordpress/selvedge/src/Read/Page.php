<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\Tags;

/**
 * The tags of the page that is being rendered.
 */
final class Page
{
    /** @var array<string, true> */
    private array $tags = [Tags::ALL => true];
    private string $prefix = '';

    public function __construct()
    {
        $this->followBlog();
        add_action('switch_blog', [$this, 'followBlog'], 10, 0);
    }

    public function followBlog(): void
    {
        $this->prefix = Tags::prefix();
        $this->addShared(Tags::blog(get_current_blog_id()));
    }

    public function add(string ...$tags): void
    {
        foreach ($tags as $tag) {
            $this->tags[$this->prefix . $tag] = true;
        }
    }

    /** @param array<int|string> $names */
    public function addEach(string $kind, array $names): void
    {
        foreach ($names as $name) {
            $this->tags[$this->prefix . $kind . $name] = true;
        }
    }

    /** A tag that is the same on every site of a network. */
    public function addShared(string $tag): void
    {
        $this->tags[$tag] = true;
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

    /** @return string[] */
    public function tags(bool $isKnown): array
    {
        $needed = $isKnown ? [] : [Tags::UNKNOWN];
        foreach (array_map('strval', array_keys($this->tags)) as $tag) {
            // Whatever purges a part of a post or term also purges the whole.
            $whole = preg_replace(['/\b(?:link|meta)(-\d+)$/', '/\btermlink(-\d+)$/'], ['post$1', 'term$1'], $tag);
            if ($whole === $tag || !isset($this->tags[$whole])) {
                $needed[] = $tag;
            }
        }
        return Tags::fold($needed);
    }
}
