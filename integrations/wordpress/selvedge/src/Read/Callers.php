<?php

declare(strict_types=1);

namespace Selvedge\Read;

use ReflectionFunction;

/**
 * Tells from the call stack how much of a post or term will be used. Menus and sidebars load whole posts to
 * show their titles, so without this one edit of a text would purge every page.
 */
final class Callers
{
    public const NOTHING = 0;
    /** Everything except a post's text, time of change and number of comments, or a term's number of posts. */
    public const LINKS = 1;
    public const EVERYTHING = 2;

    /** Who wrote a statement. */
    public const WORDPRESS = 'WordPress';
    public const SELVEDGE = 'Selvedge';
    public const PLUGIN = 'plugin';

    public const DEPTH = 16;

    private const OWN = [self::class => 1, Loads::class => 1, ObjectCache::class => 1, Queries::class => 1];

    private const LINK_FUNCTIONS = [
        'get_permalink', 'get_the_title', 'get_page_uri', 'get_page_link', 'get_post_ancestors', 'get_post_status',
        'get_post_type', 'get_the_date', 'get_post_class', 'get_body_class', 'get_privacy_policy_url',
        'get_adjacent_post_link', 'has_post_thumbnail', 'get_post_thumbnail_id', 'post_password_required',
        'wp_get_nav_menu_items', 'get_term_link', 'get_the_term_list', 'get_the_category_list',
        'get_the_category_rss', 'get_post_format', 'has_term', 'wp_list_categories', 'wp_dropdown_categories',
        'WP_Tax_Query::transform_query', 'WP_Widget_Recent_Posts::widget', 'WP_Widget_Recent_Comments::widget',
        'WP_Widget_Pages::widget', 'wp_page_menu', 'render_block_core_page_list', 'render_block_core_latest_posts',
        'render_block_core_latest_comments', 'render_block_core_navigation_link', 'render_block_core_post_title',
        'render_block_core_post_terms', 'render_block_core_post_template',
        'WP_Navigation_Block_Renderer::has_submenus', 'WP_Tax_Query::clean_query',
    ];

    /** What they load is asked for again if it is used. */
    private const PRELOADING_FUNCTIONS = ['update_object_term_cache', 'wp_queue_posts_for_term_meta_lazyload'];

    /** The blocks that a query loop may hold and still show only links. */
    private const LINK_BLOCKS = [
        'core/post-template', 'core/group', 'core/columns', 'core/column', 'core/spacer', 'core/separator',
        'core/post-title', 'core/post-date', 'core/post-terms',
    ];

    /** @var array<string, int> What each of WordPress's own functions uses of what it loads. */
    private array $uses;
    private string $core;
    private string $admin;
    private string $own;

    public function __construct()
    {
        $this->uses = array_fill_keys(self::LINK_FUNCTIONS, self::LINKS)
            + array_fill_keys(self::PRELOADING_FUNCTIONS, self::NOTHING);
        // ABSPATH may lead through a symbolic link, and the stack's paths do not.
        $this->core = dirname((string) (new ReflectionFunction('get_post'))->getFileName());
        $this->admin = dirname($this->core) . '/wp-admin';
        $this->own = dirname(__DIR__);
        add_filter('render_block_data', [$this, 'beforeBlock'], PHP_INT_MAX);
    }

    /**
     * A load counts as partial only if nothing but WordPress's own code lies between it and a listed function.
     *
     * @param int ...$depths How far up the stack to look, at each try. The cost grows with the depth.
     */
    public function use(int ...$depths): int
    {
        foreach ($depths as $depth) {
            foreach (\debug_backtrace(\DEBUG_BACKTRACE_IGNORE_ARGS, $depth) as $frame) {
                $class = $frame['class'] ?? '';
                $use = $this->uses[$class ? "$class::{$frame['function']}" : $frame['function']] ?? null;
                if ($use !== null) {
                    return $use;
                }
                // Our own frames are called from our files, or from the file of a plugin's object cache.
                if (!isset(self::OWN[$class]) && !\str_starts_with($frame['file'] ?? $this->core, $this->core)) {
                    return self::EVERYTHING;
                }
            }
        }
        return self::EVERYTHING;
    }

    /** @param string[] $functions Their names, without any class. */
    public function includes(array $functions): bool
    {
        $frames = \debug_backtrace(\DEBUG_BACKTRACE_IGNORE_ARGS, self::DEPTH);
        return (bool) \array_intersect(\array_column($frames, 'function'), $functions);
    }

    /** What called `$function`, if both are within `$depth` frames. */
    public function of(string $function, int $depth): string
    {
        $frames = \debug_backtrace(\DEBUG_BACKTRACE_IGNORE_ARGS, $depth);
        $position = \array_search($function, \array_column($frames, 'function'), true);
        $caller = $position === false ? [] : $frames[$position + 1] ?? [];
        return (isset($caller['class']) ? "{$caller['class']}::" : '') . ($caller['function'] ?? '');
    }

    /** Who wrote the SQL that is being sent. A theme counts as a plugin. */
    public function sqlAuthor(): string
    {
        $file = null;
        // The outermost of the database's own methods was called by whoever wrote it. Before the first of them come
        // this, its caller, and WordPress's two frames for a filter.
        $frames = \debug_backtrace(\DEBUG_BACKTRACE_IGNORE_ARGS, 8);
        for ($at = 4; $frame = $frames[$at] ?? null; $at++) {
            if (isset($frame['class']) && $GLOBALS['wpdb'] instanceof $frame['class']) {
                $file = $frame['file'] ?? '';
            } elseif ($file !== null) {
                break;
            }
        }
        return $this->authorOf($file ?? '');
    }

    /** Whether the SQL that is being sent goes through a `wpdb` of a plugin's own. */
    public function usesOtherConnection(): bool
    {
        $frames = \debug_backtrace(\DEBUG_BACKTRACE_IGNORE_ARGS | \DEBUG_BACKTRACE_PROVIDE_OBJECT, 8);
        $databases = \array_filter(\array_column($frames, 'object'), static fn($object) => $object instanceof \wpdb);
        return $databases && \reset($databases) !== $GLOBALS['wpdb'];
    }

    /** Who wrote the call of `$function`, if that is within `$depth` frames. */
    public function authorOfCall(string $function, int $depth): string
    {
        $files = \array_column(\debug_backtrace(\DEBUG_BACKTRACE_IGNORE_ARGS, $depth), 'file', 'function');
        return $this->authorOf($files[$function] ?? '');
    }

    private function authorOf(string $file): string
    {
        if (\str_starts_with($file, $this->core) || \str_starts_with($file, $this->admin)) {
            return self::WORDPRESS;
        }
        return \str_starts_with($file, $this->own) ? self::SELVEDGE : self::PLUGIN;
    }

    /**
     * Two blocks show only links unless they are set to show more.
     *
     * @return mixed The block, unchanged.
     */
    public function beforeBlock($block)
    {
        $name = $block['blockName'] ?? '';
        if ($name === 'core/latest-posts' && !empty($block['attrs']['displayPostContent'])) {
            unset($this->uses['render_block_core_latest_posts']);
        } elseif ($name === 'core/post-template' && !self::showsOnlyLinks($block)) {
            unset($this->uses['render_block_core_post_template']);
        }
        return $block;
    }

    private static function showsOnlyLinks(array $block): bool
    {
        $inner = $block['innerBlocks'] ?? [];
        return in_array($block['blockName'] ?? '', self::LINK_BLOCKS, true)
            && ($block['attrs']['displayType'] ?? '') !== 'modified'
            && !isset($block['attrs']['metadata']['bindings'])
            && array_filter($inner, [self::class, 'showsOnlyLinks']) === $inner;
    }
}
