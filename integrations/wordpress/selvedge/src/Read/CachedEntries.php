<?php

declare(strict_types=1);

namespace Selvedge\Read;

/**
 * Notes what plugins keep in a persistent object cache. A page that finds an entry there sends none of the SQL
 * that made it.
 */
final class CachedEntries
{
    /** WordPress's own groups. Loads, Queries and Transients know what is in them. */
    private const CORES_GROUPS = [
        'options', 'site-options', 'transient', 'site-transient', 'posts', 'post_meta', 'terms', 'term_meta',
        'users', 'user_meta', 'userlogins', 'useremail', 'userslugs', 'comment', 'comment_meta', 'counts', 'timeinfo',
        'post-queries', 'term-queries', 'user-queries', 'comment-queries', 'site-queries', 'network-queries',
        'sites', 'site-details', 'networks', 'blog-details', 'blog-lookup', 'blog-id-cache', 'blog_meta', 'bookmark',
        'calendar', 'themes', 'plugins', 'theme_json', 'theme_files', 'translation_files', 'image_editor',
        Sources::GROUP,
    ];

    private Page $page;
    private Sources $sources;
    /** @var array<string, true> */
    private array $unwatched;

    public function __construct(Page $page, Sources $sources)
    {
        $this->page = $page;
        $this->sources = $sources;
        $this->unwatched = array_fill_keys(self::CORES_GROUPS, true);
    }

    public function watches(string $group): bool
    {
        return !isset($this->unwatched[$group]) && !\str_ends_with($group, '_relationships');
    }

    /** @param string[] $groups What is in them was made in this request, where its reads were seen. */
    public function leaveOut(array $groups): void
    {
        $this->unwatched += array_fill_keys($groups, true);
    }

    /** @param mixed $value */
    public function fetched(string $key, string $group, $value, bool $wasFound): void
    {
        if (!self::isCoresDefault($key, $group) && !Sources::isVersion($key, $value)) {
            $this->sources->lookedUp($this->id($key, $group), $wasFound, true);
        }
    }

    /**
     * @param array<int|string, mixed> $values By key.
     * @param mixed $seconds
     */
    public function storing(array $values, string $group, $seconds): void
    {
        foreach ($this->watches($group) ? $values : [] as $key => $value) {
            if (self::isCoresDefault((string) $key, $group) || Sources::isVersion((string) $key, $value)) {
                continue;
            }
            $id = $this->id((string) $key, $group);
            if ($this->sources->made($id, (int) $seconds) === null) {
                Sources::forget($id);
            }
        }
    }

    private function id(string $key, string $group): string
    {
        return Sources::id($this->page->prefix, $group ?: 'default', $key);
    }

    private static function isCoresDefault(string $key, string $group): bool
    {
        return $key === 'is_blog_installed' && ($group ?: 'default') === 'default';
    }
}
