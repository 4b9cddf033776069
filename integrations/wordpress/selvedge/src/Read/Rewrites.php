<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\Bookkeeping;
use Selvedge\Registry;

/**
 * The options and fields that a render itself rewrites. With the tag of one that every render rewrites, such as a
 * count or a log, the page would purge itself and never be stored. Without the tag of one that is rewritten only now
 * and then, it would go stale.
 */
final class Rewrites
{
    /** After a field's key, it stands for that field as requests other than renders write it. */
    public const OUTSIDE_RENDERS = ' outside renders';

    private const MAX_VALUES = 1000;

    private Page $page;
    /** @var array<string, array{string, string, callable(bool): void}> The registry's kind and name, and `$ignore`. */
    private array $doubtful = [];

    public function __construct(Page $page)
    {
        $this->page = $page;
        add_action('updated_option', [$this, 'option'], 10, 3);
        add_action('deleted_option', [$this, 'option']);
        foreach (Fields::TYPES as $type) {
            add_action("update_{$type}_meta", function ($row, $id, $key, $new) use ($type): void {
                $this->field($type, (int) $id, (string) $key, $new);
            }, 10, 4);
        }
    }

    /**
     * @param mixed $name
     * @param mixed $old
     * @param mixed $new
     */
    public function option($name, $old = null, $new = null): void
    {
        $name = (string) $name;
        $prefix = $this->page->prefix;
        if (!preg_match(Transients::OPTION, $name)) {
            $this->note(Options::OPTION, $name, $name, $old, $new, function () use ($prefix, $name): void {
                $this->page->ignore($prefix . Options::OPTION, $name);
                $this->page->ignore($prefix . Options::COMMON, $name);
            });
        }
    }

    /**
     * Drops the tags of the values that have been rewritten before, and that no page has read without rewriting them.
     *
     * @return string[] The registry's lines for those that are rewritten for the first time. The next render will
     *     tell what they are, and until then the page must not be stored.
     */
    public function decide(Registry $registry): array
    {
        $lines = [];
        foreach ($this->doubtful as [$kind, $name, $ignore]) {
            if ($registry->has(Registry::TAGGED, $kind, $name) || $registry->has(Registry::UNTAGGED, $kind, $name)) {
                continue;
            }
            $ignore(false);
            if (!$registry->has(Registry::REWRITTEN, $kind, $name)) {
                $lines[] = Registry::line(Registry::REWRITTEN, $kind, $name);
            }
        }
        return $lines;
    }

    /** @param mixed $new */
    private function field(string $type, int $id, string $key, $new): void
    {
        $kind = Fields::kind($type, $this->page->prefix);
        $name = "$type $id $key";
        $old = get_metadata($type, $id, $key, true);
        $this->note(Fields::FIELD, "$type $key", $name, $old, $new, function (bool $isCount) use ($kind, $name): void {
            $this->page->ignore($kind, $name);
            // The registry knows a field by its key alone, and a render may rewrite it just once for each post.
            $isCount || $this->page->read($kind, $name . self::OUTSIDE_RENDERS);
        });
    }

    /**
     * @param mixed $old
     * @param mixed $new
     * @param callable(bool): void $ignore Drops the tag. It is told whether the value is a count.
     */
    private function note(string $kind, string $name, string $id, $old, $new, callable $ignore): void
    {
        if (Bookkeeping::isStep($old, $new, time())) {
            $ignore(true);
        } elseif (count($this->doubtful) < self::MAX_VALUES) {
            $this->doubtful["{$this->page->prefix}$kind $id"] = [$kind, $name, $ignore];
        }
    }
}
